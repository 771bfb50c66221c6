import { QueryClientProvider } from "@tanstack/preact-query";
import { render } from "preact";
import { App } from "./app.js";
import { queryClient } from "./queries.js";

// Azure's portal copies addresses with the key in `?code=`, which must not stay in the address bar.
if (location.search) history.replaceState(null, "", location.pathname + location.hash);

// The second half of a double click must not agree to a question that the first half brought up.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !(event.target as Element).closest("button.primary")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

render(
  <QueryClientProvider client={queryClient}>
    <App />
  </QueryClientProvider>,
  document.getElementById("app") as HTMLElement,
);
