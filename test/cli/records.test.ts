import { readFileSync } from "node:fs";
import { basename } from "node:path";
import fc from "fast-check";
import { globSync } from "tinyglobby";
import { afterAll, describe, expect, it } from "vitest";
import { survey } from "../../cli/commands/send/input.js";
import { readCsv } from "../../cli/records/csv.js";
import { fieldText } from "../../cli/records/field.js";
import { readJson } from "../../cli/records/json.js";
import { readNdjson } from "../../cli/records/ndjson.js";
import { readRecords } from "../../cli/records/read.js";
import { tempFolder } from "../support/folder.js";

const { write } = tempFolder(afterAll);

async function collect(records) {
  const all = [];
  for await (const record of records) all.push(record);
  return all;
}

const read = (name, content, options = {}) => collect(readRecords(write(name, content), options));
const values = (records) => records.map((record) => record.problem ?? JSON.parse(record.json));

async function* inChunks(text, size) {
  for (let at = 0; at < text.length; at += size) yield text.slice(at, at + size);
}

describe("tables", () => {
  const csv = 'name,zip,price\nZoë,00501,"1,5"\nBob,,7\n';
  const rows = [
    { name: "Zoë", zip: "00501", price: "1,5" },
    { name: "Bob", zip: "", price: "7" },
  ];
  const semicolons = "name;zip;price\nZoë;00501;1,5\nBob;;7\n";

  it.each([
    ["plain", csv],
    ["CRLF", csv.replaceAll("\n", "\r\n")],
    ["CR", csv.replaceAll("\n", "\r")],
    ["mixed line ends", csv.replace("\n", "\r\n")],
    ["no final line end", csv.trimEnd()],
    ["blank rows", `\n${csv.replace("\nBob", "\n  \n\nBob")},,\n\n`],
    ["a UTF-8 mark", `\ufeff${csv}`],
    ["UTF-16", Buffer.from(`\ufeff${csv}`, "utf16le")],
    ["semicolons", semicolons],
    ["tabs", semicolons.replaceAll(";", "\t")],
    ["bars", semicolons.replaceAll(";", "|")],
    ["Excel's sep line", `sep=;\r\n${semicolons}`],
    ["a delimiter after each row", csv.replaceAll("\n", ",\n")],
    ["spaces", 'name , zip, price\n Zoë , 00501, "1,5" \nBob, ,7\n'],
  ])("reads %s", async (_, content) => {
    expect(values(await read("a.CSV", content))).toEqual(rows);
  });

  it.each([
    ["a comma in a name", "id;größe, cm\n1;1,5\n2;7\n", { id: "1", "größe, cm": "1,5" }],
    ["a comma in every row", "id;a, b;n\n1;c, d;2\n", { id: "1", "a, b": "c, d", n: "2" }],
    ["bars in every row", "id,a|b|c\n1,d|e\n2,f|g|h|i\n", { id: "1", "a|b|c": "d|e" }],
    ["quotes that only a bar fits", 'q|n, m\n"5"" disk"|1,5\n', { q: '5" disk', "n, m": "1,5" }],
    ["a semicolon in a name", 'id,a;b\n1,"c;d"\n2,"e\nf"\n', { id: "1", "a;b": "c;d" }],
  ])("finds the delimiter of a table with %s", async (_, table, first) => {
    expect(values(await read("a.csv", table))[0]).toEqual(first);
  });

  it.each([
    ["a title", `Orders\n\n${semicolons}`, /line 1 does not look like the header/, 3],
    ["a padded title", `Orders,,\n${csv}`, /line 1 does not look like the header/, 2],
    ["export notes", "# From: x\n# At: y\na;b\nc;d\n", /line 1 looks like a comment/, 3],
    ["group names", "Who,,What\nid,name,qty\n1,a,2\n", /no name for column 2/, 2],
    ["two headers", "A,B\nid,qty\n1,2\n3,4\n", /lines 1 and 2 both look like/, 2],
    ["two headers over one column of numbers", "A,B\nname,qty\na,2\nb,\nc,4\n", /both look/, 2],
    [
      "a comment with as many commas",
      "# made by Ann, May\nid,qty\n1,2\n",
      /comment.*line 2 holds/,
      2,
    ],
    ["a title with as many commas", "Orders, May 2031\nid,qty\n1,2\n3,4\n", /line 2 holds/, 2],
    ["a title over one column", "Guests\nto\na@example.com\nb@example.com\n", /line 2 holds/, 2],
    ["numbers for names", "2023,2024\n5,6\n", /could be column names or data/, 1],
    ["names that look like their values", "Name,City\nAnn,Oslo\n", /--header-line 1/, 1],
  ])("stops at %s, until told the header's line", async (_, content, message, headerLine) => {
    await expect(read("a.csv", content)).rejects.toThrow(message);
    const [first] = await read("a.csv", content, { headerLine });
    expect(first).toEqual({ line: headerLine + 1, json: expect.any(String) });
  });

  it.each([
    ["dates and amounts", "03 Mar 2031,Corner Bakery,4.20\n04 Mar 2031,Post Office,1.10"],
    ["only text", "Ann,Oslo,red\nBob,New York,blue\nCy,Rome,green"],
    ["only words in lower case", "ant,bee,cat\ndog,eel,fox"],
    ["addresses", "Ann,ann@example.com,x\nBob,bob.b@example.org,y"],
    ["codes", "A-17,open,x\nB-204,shut,y"],
    ["a house without a number", "Rose Cottage,Bath,x\n12 High St,Leeds,y\n3 Mill Rd,York,z"],
    [
      "unlike addresses",
      "ann.lee@example.com,Ann,free\nbob@example.com,Bob,12\ncy@example.com,Cy,3",
    ],
    ["user names", "alice,admin,x\nbob42,user,y\ncy7,user,z"],
    ["a missing number", "Ann,n/a,x\nBob,4,y\nCy,5,z"],
    ["a word for a number", "Ann,many,1\nBob,4,2\nCy,5,3"],
    ["Japanese", "東京,晴れ,北\n大阪,雨,南"],
  ])(
    "stops at a table of %s with no header, and reads all of it with --columns",
    async (_, table) => {
      await expect(read("a.csv", table)).rejects.toThrow(/line 1 could be .*--columns/);
      const records = values(await read("a.csv", table, { columns: ["a", "b", "c"] }));
      expect(records.map((record) => Object.values(record).join())).toEqual(table.split("\n"));
    },
  );

  it.each([
    ["numbers", "Name,Age\nAnn,31\n"],
    ["addresses", "Name,Mail\nAnn,ann@example.com\n"],
    ["capitals", "name,city\nAnn,Oslo\n"],
    ["numbers, with a digit in a name", "Date,CO2\n1958-03-01,315.70\n"],
  ])("finds a header over %s, and says so", async (_, table) => {
    const said = [];
    const [names, cells] = table.split("\n").map((line) => line.split(","));
    expect(values(await read("a.csv", table, { explain: (text) => said.push(text) }))).toEqual([
      { [names[0]]: cells[0], [names[1]]: cells[1] },
    ]);
    expect(said).toEqual([`Taking line 1 for the column names: ${names.join(", ")}`]);
  });

  it("finds the header of every real export, and stops at each once its header is cut off", async () => {
    const files = globSync("node_modules/vega-datasets/data/*.{csv,tsv}");
    expect(files).toHaveLength(24);
    for (const file of files) {
      const lines = readFileSync(file, "utf8").trim().split("\n").slice(0, 60);
      const records = await read(basename(file), lines.join("\n"));
      expect(
        records.filter(({ json }) => json),
        file,
      ).toHaveLength(lines.length - 1);
      await expect(read(basename(file), lines.slice(1).join("\n")), file).rejects.toThrow(
        "--columns",
      );
    }
  });

  it.each([
    ["repeated names", "id,amount,amount\n1,2,3\n", 1],
    ["other names", "Nr,Netto,Brutto\n1,2,3\n", 1],
    ["a title above it", "Orders,,\nNr,Netto,Brutto\n1,2,3\n", 2],
    ["a comment above it", "# a, b, c\nNr,Netto,Brutto\n1,2,3\n", 2],
  ])("replaces a header that has %s, and never sends it", async (_, table, headerLine) => {
    const columns = ["id", "net", "gross"];
    await expect(read("a.csv", table, { columns })).rejects.toThrow(`--header-line ${headerLine}`);
    expect(values(await read("a.csv", table, { columns, headerLine }))).toEqual([
      { id: "1", net: "2", gross: "3" },
    ]);
  });

  it("knows a header of plain text by a name in --columns, unless told to send every row", async () => {
    const [table, columns] = ["Name,City\nAnn,Oslo\n", ["name", "town"]];
    await expect(read("a.csv", table, { columns })).rejects.toThrow(
      "line 1 looks like column names",
    );
    expect(await read("a.csv", table, { columns, allRows: true })).toHaveLength(2);
  });

  it("loses no row when --header-line names a blank line", async () => {
    const table = "Title\n\n1,2\n3,4\n";
    await expect(read("a.csv", table, { headerLine: 2 })).rejects.toThrow("line 3 could be");
    expect(await read("a.csv", table, { headerLine: 2, columns: ["a", "b"] })).toHaveLength(2);
  });

  it.each([
    "harbour,9\ntotal,4\ntide,2",
    "harbour,9\ntotal,9\ntide,2",
    "harbour,9\ntide,2\nTotal,4",
    "total,4\nsubtotal,3\ntide,2",
    "#harbour,9\n#1 fan,4\n#,2",
  ])("sends every ordinary row of %j", async (table) => {
    expect(values(await read("a.csv", `word,count\n${table}`))).toEqual(
      table.split("\n").map((line) => ({ word: line.split(",")[0], count: line.split(",")[1] })),
    );
  });

  it.each([
    ["decimal commas", "a;1.200,50\nb;0,5\nTotal;1.201,00", [4]],
    ["currencies and rounding", "a;$1,000.33\nb;$0.33\nTOTAL:;$1,000.67", [4]],
    ["subtotals", "a;1\nb;2\nSubtotal;3\nc;4\nSubtotal;4\nGrand total;7", [4, 6, 7]],
  ])("knows a row of totals by its sum, with %s", async (_, table, lines) => {
    const records = await read("a.csv", `item;price\n${table}`);
    expect(records.filter(({ problem }) => problem).map(({ line }) => line)).toEqual(lines);
  });

  it("refuses rows of units and totals, unless told to keep them", async () => {
    const table = "item,weight\n,kg\nAnvil,50\nRope,2\nTotal,52\n";
    const records = await read("a.csv", table);
    expect(records.filter((record) => record.problem).map(({ line }) => line)).toEqual([2, 5]);
    expect((await read("a.csv", table, { allRows: true })).filter(({ json }) => json)).toHaveLength(
      4,
    );
  });

  it.each([
    ["the header again", "\ufeffitem,weight"],
    ["a comment", "# checked by Ann, in May"],
    ["a ruled line", "----,------"],
    ["a row of totals", "Subtotal,50"],
  ])("refuses %s between the rows", async (kind, row) => {
    expect(values(await read("a.csv", `item,weight\nAnvil,50\n${row}\nRope,2\n`))).toEqual([
      { item: "Anvil", weight: "50" },
      `this looks like ${kind}; --all-rows sends it`,
      { item: "Rope", weight: "2" },
    ]);
  });

  it("gives an import the same keys with --all-rows, so that no row is sent twice", async () => {
    const file = write("totals.csv", "item,weight\nAnvil,48\nRope,2\nTotal,50\n");
    const surveyed = (options) => survey(file, options, () => {});
    expect(await surveyed({ allRows: true })).toEqual(await surveyed({}));
  });

  it("takes a first row of missing numbers for data", async () => {
    const [first] = values(await read("a.csv", "name,price,qty\nAnn,n/a,NULL\nBo,2,1\nCy,3,1\n"));
    expect(first).toEqual({ name: "Ann", price: "n/a", qty: "NULL" });
  });

  it("says how to read a value that only starts with a quotation", async () => {
    const table = 'id\tnote\n1\t"Hi" she said\n';
    await expect(read("a.tsv", table)).rejects.toThrow(/line 2.*--no-trim/);
    expect(values(await read("a.tsv", table, { trim: false }))).toEqual([
      { id: "1", note: '"Hi" she said' },
    ]);
  });

  it("refuses ragged rows alone, by their lines", async () => {
    expect(await read("a.csv", 'a,b\r\n"x\r\ny",1\r\n\r\nshort\r\n1,2,3\r\n4,5\r\n')).toEqual([
      { line: 2, json: '{"a":"x\\r\\ny","b":"1"}' },
      { line: 5, problem: "1 value, but 2 columns are named" },
      { line: 6, problem: "3 values, but 2 columns are named" },
      { line: 7, json: '{"a":"4","b":"5"}' },
    ]);
  });

  it("keeps a stray quote, but lets none swallow the rows below", async () => {
    expect(values(await read("a.tsv", 'a\tb\n5" disk\ta "big" one\n', { headerLine: 1 }))).toEqual([
      { a: '5" disk', b: 'a "big" one' },
    ]);
    for (const broken of ['a,b\n1,2\n3,"x\n4,"y"\n', 'a,b\n1,2\n3,"x\n4,y\n']) {
      await expect(read("a.csv", broken)).rejects.toThrow("line 3: a quoted value is not closed");
    }
  });

  it.each([
    ["gaps", "id,,qty,,note", "id,column2,qty,column4,note"],
    ["empty cells at its end", "id,name,qty,,", "id,name,qty,column4,column5"],
    ["too few cells", "id,name,qty", "id,name,qty,column4,column5"],
    ["a repeated name", "id,name,qty,name,note", "id,name,qty,name_4,note"],
    ["a gap, and names that a shell would read", 'id,,"a,b",$(x),`y`', "id,column2,a_b,_(x),_y_"],
  ])("gives advice that reads every row under a header with %s", async (_, header, names) => {
    const table = `${header}\n1,Ann,2,x,y\n2,Bob,3,x,y\n3,,4,,\n`;
    for (const options of [{}, { headerLine: 1 }]) {
      const advice = `--header-line 1 --columns "${names}"`;
      await expect(read("a.csv", table, options)).rejects.toThrow(advice);
    }
    const records = await read("a.csv", table, { headerLine: 1, columns: names.split(",") });
    expect(values(records).map(({ id }) => id)).toEqual(["1", "2", "3"]);
  });

  it("withholds a row that has only dashes for values", async () => {
    expect(values(await read("a.csv", "id,qty\n,-\n1,-\n", { headerLine: 1 }))).toEqual([
      "this looks like an empty row; --all-rows sends it",
      { id: "1", qty: "-" },
    ]);
  });

  it("keeps unusual names, and stops at a repeated one", async () => {
    expect((await read("a.csv", ",__proto__\n0,7\n"))[0].json).toBe('{"":"0","__proto__":"7"}');
    await expect(read("a.csv", "a,b,a\n1,2,3\n")).rejects.toThrow(
      /two columns are named "a".*--header-line 1 --columns/,
    );
  });

  it("stops at a row of endless columns", async () => {
    await expect(read("a.csv", `a,b\n${",".repeat(20_000)}`)).rejects.toThrow(
      "line 2 has over 16384",
    );
  });

  it("keeps spaces in quotes, and all spaces when asked", async () => {
    expect(values(await read("a.csv", 'a,b\n" x ", Y \n'))).toEqual([{ a: " x ", b: "Y" }]);
    expect(values(await read("a.csv", "a\n Y \n", { trim: false }))).toEqual([{ a: " Y " }]);
  });

  it("never guesses an encoding", async () => {
    const bytes = Buffer.from("name\nZo\xeb \x80\n", "latin1");
    await expect(read("a.csv", bytes)).rejects.toThrow("--encoding windows-1252");
    expect(values(await read("a.csv", bytes, { encoding: "windows-1252" }))).toEqual([
      { name: "Zoë €" },
    ]);
    await expect(read("a.csv", Buffer.from("a,b\n1,2\n", "utf16le"))).rejects.toThrow("utf-16le");
    await expect(read("a.csv", bytes, { encoding: "ansi" })).rejects.toThrow("is no encoding");
  });

  it("reads back any quoted table, however it is cut into chunks", async () => {
    const cell = fc
      .string({ unit: fc.constantFrom(...'a ,;"\r\n\té語') })
      .map((text) => `x${text}`);
    const table = fc.array(fc.tuple(cell, cell), { minLength: 1 });
    const ends = fc.constantFrom("\n", "\r\n", "\r");
    await fc.assert(
      fc.asyncProperty(table, ends, fc.integer({ min: 1, max: 9 }), async (rows, end, size) => {
        const lines = rows.map((row) =>
          row.map((text) => `"${text.replaceAll('"', '""')}"`).join(),
        );
        const text = ["title", "a,b", ...lines].join(end);
        const records = await collect(readCsv(() => inChunks(text, size), ",", { headerLine: 2 }));
        expect(values(records)).toEqual(rows.map(([a, b]) => ({ a, b })));
        const before = ["title", "a,b", ...lines.slice(0, -1)].join(end);
        expect(records.at(-1).line).toBe(before.split(/\r\n|\r|\n/).length + 1);
      }),
      { seed: 1 },
    );
  });

  it("reads a real export with its leading zeros", async () => {
    const records = values(
      await collect(readRecords("node_modules/vega-datasets/data/zipcodes.csv")),
    );
    expect(records).toHaveLength(42_049);
    expect(records.filter((record) => record.zip_code.startsWith("0"))).toHaveLength(3256);
  });
});

describe("JSON", () => {
  const lines = ['{"id":9007199254740993,"n":1.50}', '{"id":2,"tags":["a",{}]}'];

  it.each([
    ["a.json", `[${lines}]`],
    ["a.json", `\ufeff// export\r\n[\r\n${lines.join(",\r\n")},\r\n]`],
    ["a.json", lines.join("\n")],
    ["a.ndjson", `${lines.join("\r\n \r\n")}\r\n`],
    ["a.jsonl", lines.join(",\n")],
    ["a.ndjson", `[\n${lines.join(",\n")}\n]`],
    ["a.ndjson", lines.map((line) => line.replace("{", "{\n")).join("\n")],
    ["piped", `[${lines}]`],
    ["piped", lines.join("\n")],
  ])("reads %s digit for digit: %j", async (name, content) => {
    expect((await read(name, content)).map(({ json }) => json)).toEqual(lines);
  });

  it("refuses a bad NDJSON line alone", async () => {
    expect(await read("a.ndjson", '{"a":\n\n"x\u2028y"\n1,"key":"stolen"\n')).toEqual([
      { line: 1, problem: expect.stringContaining("not valid JSON") },
      { line: 3, json: '"x\u2028y"' },
      { line: 4, problem: expect.stringContaining("not valid JSON") },
    ]);
  });

  it.each([
    ["a.json", '[\n{"a":1},\n{"a":NaN}\n]', /line 3: not valid JSON.*NaN/],
    ["a.json", '[\n{"a":1},\n', /ends too early/],
    ["a.json", "1 2\n007\n", /line 2: .*needs quotes/],
    ["a.json", "2031-03-03", /line 1: .*needs quotes/],
    ["a.json", "4,20\n", /line 1: not valid JSON/],
    ["a.json", "[1]\n[2]\n", /line 2.*--format ndjson/],
    ["a.json", "[".repeat(100_000), /nesting depth/],
    ["a.ndjson", "[1,2]\n", /--format json.*--format ndjson/],
    ["a.xlsx", "PK", /Save it as \.csv/],
  ])("stops at an unreadable or ambiguous %s (%#)", async (name, content, message) => {
    await expect(read(name, content)).rejects.toThrow(message);
  });

  it("refuses a record over 32 MiB and goes on", async () => {
    const text = `"${"x".repeat(33 * 1024 * 1024)}"\n1\n`;
    expect(values(await collect(readNdjson(inChunks(text, 65_536))))).toEqual([
      "the record is larger than 32 MiB",
      1,
    ]);
  });

  it("reads back any array, however it is cut into chunks", async () => {
    await fc.assert(
      fc.asyncProperty(
        fc.array(fc.jsonValue()),
        fc.integer({ min: 1, max: 9 }),
        async (all, size) => {
          const text = JSON.stringify(all, null, 1).replaceAll("\n", "\r\n");
          const records = await collect(readJson(inChunks(text, size)));
          expect(records.map(({ json }) => json)).toEqual(
            all.map((value) => JSON.stringify(value)),
          );
        },
      ),
      { seed: 1 },
    );
  });
});

it("takes a key from a field exactly", () => {
  const json = '{"id":9007199254740993,"a.b":"flat","a":{"b":"x","c":"deep"},"none":null}';
  expect(
    ["id", "a.b", "a.c", "a", "none", "toString"].map((name) => fieldText(json, name)),
  ).toEqual([
    { text: "9007199254740993" },
    { text: "flat" },
    { text: "deep" },
    { problem: '"a" is neither text nor a number' },
    { problem: '"none" is empty', blank: "empty" },
    { problem: 'there is no field "toString"', blank: "missing" },
  ]);
});
