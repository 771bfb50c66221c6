/**
 * Scrolls to `top`. A view that is still loading may be too short for that, so this is repeated as
 * it is drawn, until it is whole, the operator takes over, or the returned function is called.
 */
export function scrollWhenDrawn(top: number): () => void {
  const listening = new AbortController();
  const drawing = new MutationObserver(scroll);
  function stop(): void {
    listening.abort();
    drawing.disconnect();
  }
  function scroll(): void {
    scrollTo(0, top);
    if (top === 0 || !document.querySelector(".loading")) stop();
  }
  drawing.observe(document.body, { childList: true, subtree: true });
  for (const type of ["wheel", "pointerdown", "keydown"])
    addEventListener(type, stop, { signal: listening.signal, passive: true });
  scroll();
  return stop;
}
