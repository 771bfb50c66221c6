import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { setParams, useParam } from "../router.js";

const TYPING_MS = 200;

/** Puts its text in the parameter `search`, once the typing has paused. */
export function SearchBox({ label }: { label: string }): VNode {
  const search = useParam("search");
  const [typed, setTyped] = useState<string | undefined>(undefined);
  function apply(): void {
    if (typed !== undefined) setParams({ search: typed });
    setTyped((latest) => (latest === typed ? undefined : latest));
  }
  useEffect(() => {
    const timer = setTimeout(apply, TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed]);
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      maxLength={1000}
      value={typed ?? search}
      onInput={(event) => setTyped(event.currentTarget.value)}
      onBlur={apply}
    />
  );
}
