/** What the demo's screens share. Text reaches the page only as text nodes, never as HTML. */

const SCREENS = ["picker", "loading", "chat"] as const;

export function element<Kind extends HTMLElement = HTMLElement>(id: string): Kind {
  const found = document.getElementById(id);
  if (!found) throw new Error(`index.html has no #${id}`);
  return found as Kind;
}

export function showScreen(shown: (typeof SCREENS)[number]): void {
  for (const screen of SCREENS) element(screen).hidden = screen !== shown;
  for (const part of ["model-actions", "device"]) element(part).hidden = shown !== "chat";
}

export function showError(error: unknown): void {
  element("error").textContent = error instanceof Error ? error.message : String(error);
  element("error").hidden = false;
}

export function clearError(): void {
  element("error").hidden = true;
}
