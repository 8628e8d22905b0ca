/** Keeps downloads in the origin's private file system, where a file can be written as a stream and read in pieces. */

const FOLDER = "ggml-host-web";
/** Names the layout below it: one file for each URL, named by the URL's SHA-256, and empty until it is complete. */
const VERSION = "v1";

/** Removes every model that this site has downloaded. Models that are loaded keep working. */
export async function clearCache(): Promise<void> {
  await (await root())?.removeEntry(FOLDER, { recursive: true }).catch(ignoreMissing);
}

export class Cache {
  readonly #folder: FileSystemDirectoryHandle;

  private constructor(folder: FileSystemDirectoryHandle) {
    this.#folder = folder;
  }

  /** Gives nothing where the browser offers no storage, as on a page that is not secure. */
  static async open(): Promise<Cache | undefined> {
    const ours = await (await root())?.getDirectoryHandle(FOLDER, { create: true });
    return ours && new Cache(await ours.getDirectoryHandle(VERSION, { create: true }));
  }

  /** The file stored for `url`. If there is none, it first stores what `download` gives. */
  async file(url: string, download: () => Promise<ReadableStream<Uint8Array<ArrayBuffer>>>): Promise<Blob> {
    const name = await nameOf(url);
    // Another tab may want the same file. It waits here, and then finds it stored.
    return navigator.locks.request(`${FOLDER}/${name}`, async () => {
      const handle = await this.#folder.getFileHandle(name, { create: true });
      if ((await handle.getFile()).size === 0) {
        // The browser writes to a temporary file, which takes this one's place only when the stream ends well.
        await (await download()).pipeTo(await handle.createWritable());
      }
      return handle.getFile();
    });
  }

  async remove(url: string): Promise<void> {
    await this.#folder.removeEntry(await nameOf(url)).catch(ignoreMissing);
  }
}

async function root(): Promise<FileSystemDirectoryHandle | undefined> {
  return navigator.storage?.getDirectory().catch(() => undefined);
}

async function nameOf(url: string): Promise<string> {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(url)));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function ignoreMissing(error: unknown): void {
  if (!(error instanceof DOMException && error.name === "NotFoundError")) throw error;
}
