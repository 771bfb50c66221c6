/** Whether a URL's `hostname` is this machine. A proxy would take such a name for its own. */
export function isLoopback(hostname: string): boolean {
  return /^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname);
}
