/** The alerts' queries, as Microsoft's own Kusto parser and analyser see them. */
import { createRequire } from "node:module";
import { expect, test } from "vitest";
import { alertRules, read } from "./bicep.js";

// These two scripts define the global `Kusto`.
const require = createRequire(import.meta.url);
require("@kusto/language-service-next/bridge.min.js");
require("@kusto/language-service-next/Kusto.Language.Bridge.min.js");
const { GlobalState, KustoCode, Symbols } = globalThis.Kusto.Language;

/** The columns of Application Insights' table of log lines that a query is likely to use. */
const TRACES = `(timestamp: datetime, message: string, severityLevel: int, itemType: string,
  customDimensions: dynamic, operation_Name: string, operation_Id: string, cloud_RoleName: string,
  cloud_RoleInstance: string, itemCount: int)`;

const traces = Symbols.TableSymbol.From(TRACES).WithName("traces");
const globals = GlobalState.Default.WithDatabase(new Symbols.DatabaseSymbol.ctor("logs", [traces]));

const listed = (list) => Array.from({ length: list.Count }, (_, i) => list.getItem(i));

function analyse(text: string) {
  const code = KustoCode.ParseAndAnalyze(text, globals);
  const problems = listed(code.GetDiagnostics()).map(({ Message }) => Message);
  const columns = problems.length > 0 ? [] : listed(code.ResultType.Columns);
  return {
    problems,
    types: Object.fromEntries(columns.map(({ Name, Type }) => [Name, Type.Name])),
  };
}

const rules = alertRules();

test("every alert has a query to check", () => {
  expect(rules).toHaveLength(read("infra/alerts.bicep").match(/^ +description: '/gm)!.length);
});

test.for(rules)(
  "the query that measures $measure is valid, and has the columns that its rule reads",
  ({ text, measure, dimensions }) => {
    const { problems, types } = analyse(text);
    expect(problems).toEqual([]);
    // Azure applies a rule's time window to this column.
    expect(types.timestamp).toBe("datetime");
    if (measure) expect(types[measure]).toBe("real");
    for (const name of dimensions) expect(types[name]).toBe("string");
  },
);

test.for([
  ["broken syntax", "traces | where (message", /Expected: \)/],
  ["an unknown table", "trace | count", /'trace'/],
  ["an unknown column", "traces | where text == 'a'", /'text'/],
  ["a wrong type", "traces | where not(timestamp)", /bool/],
] as const)("the check finds %s", ([, text, problem]) => {
  expect(analyse(text).problems.join()).toMatch(problem);
});
