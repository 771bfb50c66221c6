/** The package's own entry would load all of undici, and replace the app's global dispatcher. */
declare module "undici/lib/dispatcher/pool.js" {
  export { Pool as default } from "undici";
}
