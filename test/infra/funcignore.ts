/** The two ways in which deployment tools read `.funcignore`. Neither tool runs in these tests. */
import ignore from "ignore";

/**
 * Core Tools (`GitIgnoreParser.cs`) makes each line a regular expression for the start of a path.
 * `*` and `**` need a character. Newer versions also want a word boundary where the match ends.
 */
function coreTools(rules: string, ending: string) {
  const lines = rules.split("\n").map((line) => line.trim());
  const matches = (patterns: string[], file: string) =>
    patterns.some((pattern) => {
      const source = pattern.replace(/^!?\/?/, "").replace(/\*\*?|\W/g, (token) => {
        return { "**": ".+", "*": "[^/]+" }[token] ?? `\\${token}`;
      });
      return new RegExp(`^${source}${ending}`).test(file);
    });
  const excluded = lines.filter((line) => /^[^#!]/.test(line));
  const included = lines.filter((line) => line.startsWith("!"));
  return (file: string) => matches(included, file) || !matches(excluded, file);
}

/** azd (`createDeployableZip`) uses a library that follows git's rules. */
function azd(rules: string) {
  const parsed = ignore({ ignorecase: false }).add(rules);
  return (file: string) => !parsed.ignores(file);
}

/** For each tool, a function that says whether `rules` let a file be published. */
export const publishers = (rules: string) => ({
  "Core Tools": coreTools(rules, "\\b"),
  "older Core Tools": coreTools(rules, ""),
  azd: azd(rules),
});
