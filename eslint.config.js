import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import ts from "typescript-eslint";

/** Forbids imports that match a pattern's `regex` in `files`. A later entry replaces an earlier one. */
const forbid = (files, ...patterns) => ({
  files,
  rules: {
    "no-restricted-imports": ["error", { patterns }],
    // That rule sees only declarations, and not `import()` as a value or as a type.
    "no-restricted-syntax": [
      "error",
      ...patterns.map(({ regex, message }) => {
        const path = `/${regex.replaceAll("/", "\\x2f")}/`;
        const paths = `[source.value=${path}], [source.quasis.0.value.cooked=${path}]`;
        return { selector: `:matches(ImportExpression, TSImportType):matches(${paths})`, message };
      }),
    ],
  },
});

/** The given top folders, and the built package, which holds them all. */
const outward = (...folders) => ({
  regex: `^(\\./)?(\\.\\./)+(${folders.join("|")}|test|dist)/|^quayside(/|$)`,
  message: "Imports point one way: functions/, cli/ and dashboard/ -> shared/ -> storage.",
});
const azure = { regex: "^@azure/", message: "Only the storage adapter imports from Azure." };
const adapter = {
  regex: "(^|/)storage/azure/",
  message: "Use the storage interface. Only functions/ and cli/ choose the Azure adapter.",
};

/** The folders of shared/. Each may import only those before it, and the last three not each other. */
const LAYERS = [
  ...["base", "storage", "model", "engine", "records", "notify", "enqueue", "outbox"],
  ...["scheduler", "execution", "features", "operations", "app"],
];
const ENTRY_POINTS = ["http", "memory", "client"];
const later = (folder) => {
  const after = LAYERS.includes(folder) ? LAYERS.slice(LAYERS.indexOf(folder) + 1) : [];
  // The migration lies beside `records` and `notify`: it uses them, and they ask it about what they read.
  if (after.includes("records")) after.push("migration");
  const folders = [...after, ...ENTRY_POINTS].filter((other) => other !== folder);
  return {
    regex: `^(\\./)?(\\.\\./)+(${folders.join("|")})/`,
    message: `shared/${folder} may import only the layers below it. See docs/architecture.md.`,
  };
};
const fromShared = [outward("functions", "cli", "dashboard"), adapter];

export default defineConfig(
  { ignores: ["dist", ".quayside"] },
  js.configs.recommended,
  ts.configs.recommended,
  {
    files: ["{functions,shared,cli,dashboard}/**/*.{ts,tsx}"],
    extends: [ts.configs.recommendedTypeCheckedOnly],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/require-await": "off",
    },
  },
  {
    rules: {
      "no-undef": "off",
      "@typescript-eslint/no-unused-vars": ["error", { ignoreRestSiblings: true }],
    },
  },
  forbid(["shared/*"], { regex: ".", message: "Put this file in one of the layers." }),
  ...[...LAYERS, ...ENTRY_POINTS].map((folder) =>
    forbid([`shared/${folder}/**`], ...fromShared, azure, later(folder)),
  ),
  forbid(["shared/migration/**"], ...fromShared, azure, later("notify")),
  forbid(["shared/storage/*"], ...fromShared, azure, later("storage"), {
    ...adapter,
    regex: "^\\./azure/",
  }),
  forbid(["shared/storage/azure/**"], ...fromShared, later("storage")),
  forbid(["functions/**"], outward("cli", "dashboard")),
  forbid(["cli/**"], outward("functions", "dashboard")),
  forbid(["dashboard/**"], outward("functions", "cli"), azure, adapter),
);
