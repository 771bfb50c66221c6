/** How errors are grouped by cause. The cases are model-labelled, after the wording of common libraries. */
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { codesOf, describeError } from "../../shared/base/describe-error.js";
import { clip } from "../../shared/base/text.js";
import {
  fitsPattern,
  groupCauses,
  hasCause,
  nameOf,
  patternOf,
} from "../../shared/model/causes.js";
import { range } from "../support/lists.js";

const error = (message, fields = {}, cause?) =>
  Object.assign(new Error(message, cause && { cause }), fields);

/** Takes a message, an error, or `[error, step]`. */
function lastErrorOf(given) {
  const [thrown, step] = [given].flat();
  return { message: describeError(thrown), codes: codesOf(thrown), step };
}

const letterOf = (example, at) => ({ example, masks: [], count: 1, latest: [{ id: `${at}`, at }] });
const group = (errors) => groupCauses(errors.map(lastErrorOf).map(letterOf));
const patterns = (errors) => group(errors).map((cause) => patternOf(cause).error);
const fill = (template, values, fields?) =>
  values.map((value) => error(template.replace("%", value), fields));

/** Each list is one cause. */
const CAUSES = [
  fill("Unique constraint failed on the fields: (`%`)", ["email", "email"], { code: "P2002" }),
  fill("Unique constraint failed on the fields: (`%`)", ["slug"], { code: "P2002" }),
  fill("Unique constraint failed on the fields: (`%`)", ["phone"], { code: "P2002" }),
  fill(
    'E11000 duplicate key error collection: shop.users index: email_1 dup key: { email: "%" }',
    ["a@example.com", "b.c@example.org"],
    { name: "MongoServerError", code: 11000 },
  ),
  fill(
    'E11000 duplicate key error collection: shop.users index: phone_1 dup key: { phone: "%" }',
    ["5550100", "5550199"],
    { name: "MongoServerError", code: 11000 },
  ),
  fill('Cast to ObjectId failed for value "%" (type string) at path "_id"', ["17", "new", "a-9"], {
    name: "CastError",
  }),
  fill("The 'To' number % is not a valid phone number.", ["+15550100", "+4670000001"], {
    code: 21211,
    status: 400,
  }),
  fill("Attempt to send to unsubscribed recipient %", ["+15550100", "+15550111"], {
    code: 21610,
    status: 400,
  }),
  fill(
    "Can't send mail - all recipients were rejected: 550 5.1.1 <%>: Recipient address rejected",
    ["a@example.com", "b@example.net"],
    { code: "EENVELOPE", responseCode: 550 },
  ),
  fill(
    "Can't send mail - all recipients were rejected: 550 5.7.1 <%>: Recipient address rejected",
    ["c@example.com"],
    { code: "EENVELOPE", responseCode: 550 },
  ),
  fill(
    "Transaction (Process ID %) was deadlocked on lock resources with another process.",
    [57, 112],
    { number: 1205 },
  ),
  fill("Invalid column name '%'.", ["email"], { number: 207 }),
  fill("Invalid column name '%'.", ["total"], { number: 207 }),
  fill("Invalid column name '%'.", ["line2"], { number: 207 }),
  [
    ["0c1f7a9e-501e-0042-3b7d-9a55e2000000", "2031-03-09T14:30:00.1204567Z"],
    ["7be1c04a-a01e-0013-6c2f-1d34f8000000", "2031-03-09T14:30:00.9000000Z"],
  ].map(([id, at]) =>
    error(`The specified blob does not exist.\nRequestId:${id}\nTime:${at}`, {
      name: "RestError",
      code: "BlobNotFound",
      statusCode: 404,
    }),
  ),
  fill(
    "ENOENT: no such file or directory, open '%'",
    ["/data/17/a.pdf", "/data/x-y/b.png", "C:\\up\\9.txt"],
    { code: "ENOENT" },
  ),
  fill("EACCES: permission denied, open '%'", ["/data/17/a.pdf"], { code: "EACCES" }),
  fill("connect ECONNREFUSED %", ["10.0.0.4:5432", "10.0.0.4:5432"], { code: "ECONNREFUSED" }),
  fill("connect ECONNREFUSED %", ["10.0.0.5:6379"], { code: "ECONNREFUSED" }),
  ...["id", "name", "total"].map((name) => [
    new TypeError(`Cannot read properties of undefined (reading '${name}')`),
  ]),
  ...["00001", "00942", "01400"].map((code) => [`ORA-${code}: failed`]),
  ...["WRONG_VERSION_NUMBER", "TLSV1_ALERT_INTERNAL_ERROR"].map((code) => [`ERR_SSL_${code}`]),
  ...["quota exceeded", "bad token", "order 7 is closed"].map((why) => [
    `The gateway said "${why}"`,
  ]),
  ...["refused", "reset", "closed", "lost"].map((how) => [`The connection was ${how}`]),
  ...["charges", "refunds", "customers"].map((path) => [
    `POST https://pay.example.com/v1/${path} failed`,
  ]),
  ...["crm", "pay", "mail"].map((host) => [`GET https://${host}.example.com/a/17 failed`]),
  fill("Rate limit reached. Please try again in %.", ["1.2s", "340ms"], {
    status: 429,
    code: "rate_limit_exceeded",
  }),
  fill("Gateway timed out for order %", [
    "A-10271 at 2031-03-09T14:30:00.120Z",
    "B-7 at 2031-11-30T02:00:59+01:00",
  ]),
  fill("Expired on %", [
    "Sun, 09 Mar 2031 14:30:00 GMT",
    "3/9/2031, 2:30:00 PM",
    "Mon Jun 10 2031 01:02:03 GMT+0200 (Central European Summer Time)",
  ]),
  fill("Timeout at %", ["10:15:01, order: 402", "10:15:01, order: 503", "10:17:40, order: 88"]),
  fill("Duplicate entry '%' for key 'user.account'", ["Ann Berg", "Bo Lind", "x9"]),
  fill("GET https://crm.example.com/v2/contacts/% was refused", [17, 2291, 404]),
  fill("Bestellung % fehlt", ["٤٢", 7, 19, 230, 9001]),
  ["a@x.io", "a.much.longer.name@example.com"].map((to) =>
    clip(`To ${to}: ${"try later ".repeat(120)}`, 1000),
  ),
  ...["crm", "billing"].map((step) => [
    [error("Unauthorized", { response: { status: 401 } }), step],
  ]),
  [17, 18, 19, 20, 21].map((n) => [error("Bounced."), `mail-${n}`]),
  ...[403, 404, 503].map((httpStatusCode) => [
    error("UnknownError", { $metadata: { httpStatusCode } }),
  ]),
  ...["ECONNRESET", "ETIMEDOUT"].map((code) => [
    error("Upload failed", {}, error("aborted", { code })),
  ]),
];

it("gives each cause one group, whose name takes exactly its dead letters", () => {
  const all = CAUSES.flatMap((errors, cause) =>
    errors.map((given) => ({ cause, ...lastErrorOf(given) })),
  );
  const groups = groupCauses(all.map(letterOf)).map((cause) =>
    all.filter((one) => hasCause(one, nameOf(cause))),
  );
  const text = (list) => list.map(({ message }) => message).join(" | ");
  expect(groups.map(text).sort()).toEqual(
    CAUSES.map((errors) => text(errors.map(lastErrorOf))).sort(),
  );
});

it.each([
  ['Cast to ObjectId failed at path "%"', ["_id", "owner", "customer"]],
  [
    'The row violates unique constraint "%"',
    ["UQ_97672ac88f789774dd47f7c8be3", "UQ_fe0bb3f6520ee0469504521e710"],
  ],
  ['The gateway said "%"', ["quota exceeded", "bad token", "E-17"]],
  ["Payment failed: %", [402, 503, 88_123_456]],
  ["GET https://api.example.com/% failed", ["orders/1234", "users/5678", "invoices/9012"]],
  ["Cannot reach %", ["db-1.example.com", "cache-2.example.com", "s3.eu-west-1.example.com"]],
])("keeps apart a few names or codes in %s, which resemble ids", (template, values) =>
  expect(group(fill(template, values))).toHaveLength(values.length),
);

it("keeps apart clipped messages that differ late", () => {
  const long = (why) => clip(`${"a b ".repeat(150)}${why} ${"c d ".repeat(200)}`, 1000);
  expect(group([long("missing"), long("invalid")])).toHaveLength(2);
});

describe("a part that differs", () => {
  const STATUSES = [400, 401, 402, 403, 404, 409, 429, 500, 502, 503];

  it.each([
    "Stripe %",
    "HTTP/1.1 % for order 17",
    '{"statusCode":%,"id":17}',
    "GET /orders/17 -> %",
    "HTTP_%",
    "Exited with code %",
  ])("is a code in %s, even if each comes once", (template) =>
    expect(group(fill(template, STATUSES))).toHaveLength(STATUSES.length),
  );

  it("is a code if it repeats, whatever comes before it, and the ids beside it are still masked", () => {
    const errors = range(60).map((n) => `Could not load order: ${STATUSES[n % 3]} for user ${n}`);
    expect(patterns(errors)).toEqual(
      [400, 401, 402].map((code) => `Could not load order: ${code} for user #`),
    );
  });

  it("is an id once there are many, even if it is a plain word or looks like a status", () => {
    const names = [..."abcdefghijklmnopqrst"].map((letter) => `${letter}nn`);
    expect(patterns(fill("The user % is locked", names))).toEqual(["The user * is locked"]);
    expect(patterns(range(200).map((n) => `No stock for ${400 + n}`))).toEqual(["No stock for #"]);
    expect(group(names.map((name) => `${name} ${name}`))).toHaveLength(names.length);
  });

  it("is an id though several jobs share each, but a message that often repeats is kept apart", () => {
    expect(patterns(range(300).map((n) => `Customer ${n % 30} is unknown`))).toEqual([
      "Customer # is unknown",
    ]);
    const words = range(200).map((n) => [...`${n}`].map((digit) => "abcdefghij"[digit]).join(""));
    const errors = fill("The card was %", [...words, ...Array(100).fill("declined")]);
    expect(patterns(errors)).toContain("The card was declined");
  });
});

it("takes a pattern's # for an id, and never for a word", () => {
  const fits = (message) => fitsPattern(message, 'Order # failed at # in "#"');
  expect(fits('Order A-1 failed at 10:15:01 in "eu 1"')).toBe(true);
  expect(fits('Order import failed at 10:15:01 in "eu 1"')).toBe(false);
  expect(fits('Order A-1 failed at 10:15:01 in "eu 1" twice')).toBe(false);
});

it("puts any errors in groups that their names select, also when some were grouped before", () => {
  const part = fc.constantFrom(
    ..."aZ0 /\\.-:@#*\"'(\n",
    "404",
    "order ",
    "Mar",
    "\ud800",
    "http://",
    "10:15",
  );
  const template = fc.string({ unit: fc.oneof(part, fc.constant("%")), maxLength: 12 });
  const value = fc.oneof(fc.nat(600), fc.string({ unit: part, maxLength: 3 }));
  const letters = fc.array(fc.tuple(template, fc.array(value, { maxLength: 40, size: "max" })), {
    maxLength: 3,
  });
  fc.assert(
    fc.property(letters, fc.nat(60), (lists, cut) => {
      const errors = lists.flatMap(([text, values]) =>
        values.map((one) => ({ message: text.replaceAll("%", one) })),
      );
      const singles = errors.map(letterOf);
      const causes = groupCauses([...groupCauses(singles.slice(0, cut)), ...singles.slice(cut)]);
      for (const cause of causes) {
        const members = errors.filter((one) => hasCause(one, nameOf(cause)));
        expect(members).toHaveLength(cause.count);
        expect(members.every(({ message }) => fitsPattern(message, patternOf(cause).error))).toBe(
          true,
        );
      }
      expect(causes.reduce((sum, { count }) => sum + count, 0)).toBe(errors.length);
    }),
    { seed: 1, numRuns: 150 },
  );
});

it("reads an error's codes without throwing, and takes no text or secret for one", () => {
  const hostile = new Proxy({}, { get: () => expect.unreachable() });
  const fields = {
    code: "a whole sentence",
    decline_code: "stolen_card",
    status: 402,
    token: "secret",
    verificationCode: "482913",
    postal_code: "90210",
    number: "4242424242424242",
  };
  expect([hostile, "text", error("No.", fields)].map((thrown) => codesOf(thrown))).toEqual([
    [],
    [],
    ["402", "stolen_card"],
  ]);
});
