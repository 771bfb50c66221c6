import { QueryClientProvider } from "@tanstack/preact-query";
import { render } from "preact";
import { App } from "./app.js";
import { installGuards } from "./guards.js";
import { queryClient } from "./queries.js";

installGuards();

render(
  <QueryClientProvider client={queryClient}>
    <App />
  </QueryClientProvider>,
  document.getElementById("app") as HTMLElement,
);
