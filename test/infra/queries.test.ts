/** The alert rule's query, as Microsoft's own Kusto parser and analyser see it. */
import { createRequire } from "node:module";
import { expect, test } from "vitest";
import { alertNames, alertQuery, read } from "./bicep.js";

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

test("the query is valid, and Azure splits its rows by the alert and by the queue", () => {
  const { problems, types } = analyse(alertQuery({ backlogJobs: "5000", backlogSeconds: "900" }));
  expect({ problems, types }).toEqual({
    problems: [],
    types: { alert: "string", queue: "string" },
  });
  const dimensions = read("infra/alerts.bicep").matchAll(/name: '(\w+)', operator: 'Include'/g);
  expect([...dimensions].map(([, name]) => name)).toEqual(Object.keys(types));
});

test("each alert's name is a heading of the runbook", () => {
  const headings = [...read("docs/runbook.md").matchAll(/^## (.+)/gm)].map(([, name]) => name);
  expect(alertNames()).toEqual(headings);
});

test("the manual's check of a deployment says that an address must be confirmed", () => {
  const [section] = /^## Check it.+?^## /ms.exec(read("docs/deployment.md"))!;
  expect(section).toMatch(/`ALERT_EMAIL`.*code.*30 minutes/);
});

test.for([
  ["broken syntax", "traces | where (message", /Expected: \)/],
  ["an unknown table", "trace | count", /'trace'/],
  ["an unknown column", "traces | where text == 'a'", /'text'/],
  ["a wrong type", "traces | where not(timestamp)", /bool/],
] as const)("the check finds %s", ([, text, problem]) => {
  expect(analyse(text).problems.join()).toMatch(problem);
});
