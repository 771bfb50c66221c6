/**
 * The tests read settings and queries from the Bicep's source, so that they need no compiler.
 * `.ci/bicep` runs this on the compiled template, to check that they read what Azure would get.
 */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { alertRules, hostOverrides } from "./bicep.js";

const moduleOf = (template, name: string) =>
  template.resources.find((resource) => resource.name === name).properties;

const main = JSON.parse(readFileSync(process.argv[2], "utf8"));

const { wanted } = moduleOf(moduleOf(main, "app").template, "settings").parameters;
const overrides = Object.entries(wanted.value).filter(([name]) =>
  name.startsWith("AzureFunctionsJobHost__"),
);
assert.deepEqual(hostOverrides(), Object.fromEntries(overrides));

const { variables } = moduleOf(main, "alerts").template;
/** Evaluates a variable, or a text that starts with one. The queries use no other expression. */
function evaluate(expression: string) {
  const [, text = "{0}", name] = /^\[(?:format\('(.+)', )?variables\('(\w+)'\)\)?\]$/.exec(
    expression,
  )!;
  return text.replace("{0}", () => variables[name]);
}
assert.deepEqual(
  alertRules().map(({ text }) => text),
  [...variables.queueAlerts.map(({ query }) => evaluate(query)), variables.sweepLines],
);
