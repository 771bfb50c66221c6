/**
 * The tests read settings and queries from the Bicep's source, so that they need no compiler.
 * `.ci/bicep` runs this on the compiled template, to check that they read what Azure would get.
 */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { alertQuery, hostOverrides } from "./bicep.js";

const moduleOf = (template, name: string) =>
  template.resources.find((resource) => resource.name === name).properties;

const main = JSON.parse(readFileSync(process.argv[2], "utf8"));

const { wanted } = moduleOf(moduleOf(main, "app").template, "settings").parameters;
const overrides = Object.entries(wanted.value).filter(([name]) =>
  name.startsWith("AzureFunctionsJobHost__"),
);
assert.deepEqual(hostOverrides(), Object.fromEntries(overrides));

const { variables, resources } = moduleOf(main, "alerts").template;
const rules = resources.filter(({ type }) => type.endsWith("/scheduledQueryRules"));
assert.deepEqual(
  rules.map(({ properties }) => properties.criteria.allOf[0].query),
  ["[variables('query')]"],
);
const values = { backlogJobs: "1", backlogSeconds: "2" };
const [, text, list] = /^\[format\('(.+?)', (.+)\)\]$/.exec(variables.query)!;
const parts = [...list.matchAll(/'(\w+)'/g)].map(([, name]) => values[name] ?? variables[name]);
assert.equal(
  alertQuery(values),
  text.replace(/\{(\d)\}/g, (_, n) => parts[n]),
);
