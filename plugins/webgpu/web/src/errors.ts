export type ErrorCode =
  | "unsupported-browser"
  | "download"
  | "storage-full"
  | "not-gguf"
  | "bad-model"
  | "out-of-memory"
  | "too-long"
  | "unsupported-call"
  | "failed"
  | "freed";

/** A failure other than a wrong argument. The message is for people, and the code for programs. */
export class ModelError extends Error {
  override name = "ModelError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string) {
    super(message);
    this.code = code;
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
