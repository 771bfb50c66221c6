import { readFileSync } from "node:fs";
import path from "node:path";
import { root } from "../support/host.js";

export const read = (file: string) => readFileSync(path.join(root, file), "utf8");

/** The app settings that the Bicep writes, given the values of the expressions in them. */
export function appSettings(values: Record<string, string>, prefix = ""): Record<string, string> {
  const evaluate = (expression: string) => {
    if (expression in values) return values[expression];
    const text = /^'(.*)'$/.exec(expression);
    if (!text) throw new Error(`The test has no value for ${expression}`);
    return text[1].replace(/\$\{(.+?)\}/g, (_, inner) => evaluate(inner));
  };
  const block = /^ {4}wanted: \{$(.+?)^ {4}\}/ms.exec(read("infra/app.bicep"))![1];
  const lines = [...block.matchAll(/^ +(\w+): (.+)$/gm)].filter(([, name]) =>
    name.startsWith(prefix),
  );
  return Object.fromEntries(lines.map(([, name, expression]) => [name, evaluate(expression)]));
}

/** The settings that override `host.json`. */
export const hostOverrides = () => appSettings({}, "AzureFunctionsJobHost__");

/** The alert rule's whole query, given the values of the parameters in it. */
export function alertQuery(values: Record<string, string>) {
  const [, text] = /^var query = '(.+)'$/m.exec(read("infra/alerts.bicep"))!;
  return text.replace(/\$\{(\w+)\}/g, (_, name) => values[name] ?? query(name));
}

/** The names of the alerts that the rule can raise. */
export const alertNames = () =>
  [...query("alerts").matchAll(/alert = "(.+?)"/g)].map(([, name]) => name);

/** A part of that query, by the name of its variable. */
export function query(name: string): string {
  return new RegExp(`^var ${name} = '''\\n(.+?)'''`, "ms").exec(read("infra/alerts.bicep"))![1];
}
