import { readFile } from "node:fs/promises";
import path from "node:path";
import { z } from "zod";
import { describeIssues } from "../../shared/base/errors.js";
import { parseJsonFile } from "../../shared/base/host-json.js";

export type Env = Record<string, string | undefined>;

/** Reads a JSON file as editors save it, with comments or a byte order mark. Absent is undefined. */
export async function readJson(file: string): Promise<unknown> {
  let text: string;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(await readFile(file));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    if (!(error instanceof TypeError)) throw error;
    throw new Error(`${file} is not UTF-8 text. Save it as UTF-8.`, { cause: error });
  }
  return parseJsonFile(text, file);
}

function check<T>(schema: z.ZodType<T>, value: unknown, file: string): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  throw new Error(`${file}: ${describeIssues(result.error.issues)}`);
}

const Package = z.object({
  main: z.string({ error: "must name the app's entry file" }).min(1),
  scripts: z.object({ build: z.string().optional() }).optional(),
});

export async function readPackage(appDir: string): Promise<z.infer<typeof Package>> {
  const file = path.join(appDir, "package.json");
  const json = await readJson(file);
  if (json === undefined)
    throw new Error(`${appDir} is not a Function App: it has no package.json.`);
  return check(Package, json, file);
}

const scalar = z.union([z.string(), z.number(), z.boolean()], { error: "must be a string" });
const settingText = z
  .string()
  .refine((text) => !text.includes("\0"), "holds \\u0000, which no environment variable can");
const LocalSettings = z.object({
  IsEncrypted: z.literal(false, "must be false; run `func settings decrypt`").optional(),
  Values: z
    .record(z.string().regex(/^[^=\0]+$/), scalar.transform(String).pipe(settingText).nullable(), {
      error: ({ code }) =>
        code === "invalid_key" ? "a name cannot be empty, or hold = or \\u0000" : undefined,
    })
    .default({}),
});

/**
 * The app's settings: local.settings.json under the environment. `storage` becomes
 * AzureWebJobsStorage and replaces the emulator's shorthand, which always means ports 10000-10002.
 */
export async function readEnv(appDir: string, storage: string, base: Env): Promise<Env> {
  const file = path.join(appDir, "local.settings.json");
  const { Values } = check(LocalSettings, (await readJson(file)) ?? {}, file);
  const env: Env = {};
  for (const [name, value] of Object.entries({ ...Values, ...base })) {
    if (value === null || value === undefined) continue;
    env[name] = /^\s*UseDevelopmentStorage=true;?\s*$/i.test(value) ? storage : value;
  }
  return {
    FUNCTIONS_WORKER_RUNTIME: "node",
    ...env,
    AzureWebJobsStorage: storage,
    AzureWebJobsScriptRoot: appDir,
    AZURE_FUNCTIONS_ENVIRONMENT: "Development",
  };
}

/** The host looks settings up without regard to case, and reads `:` and `__` alike. */
export function setting(env: Env, name: string): string | undefined {
  const plain = (text: string): string => text.toLowerCase().replaceAll(":", "__");
  return env[name] ?? Object.entries(env).find(([key]) => plain(key) === plain(name))?.[1];
}

export function isOn(value: string | undefined): boolean {
  return /^(true|1)$/i.test(value ?? "");
}

/** Replaces each `%NAME%` with that setting. */
export function expandSettings(text: string, env: Env): string {
  return text.replace(/%([^%]+)%/g, (_, name: string) => {
    const value = setting(env, name);
    if (value === undefined) throw new Error(`the setting ${name} is missing`);
    return value;
  });
}
