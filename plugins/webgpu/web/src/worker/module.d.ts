/** Emscripten's JavaScript for llama.wasm, which tools/bundle.ts bundles under this name. glue/ has the other side. */
declare module "llama-module" {
  export interface Host {
    log(level: number, text: Uint8Array): void;
    fileSize(part: number): number;
    /** At most `size` bytes, or nothing if the file cannot be read. */
    fileRead(part: number, offset: number, size: number): Promise<Uint8Array | undefined>;
  }

  export interface Module {
    /** Replaced whenever the heap grows. */
    HEAPU8: Uint8Array;
    _web_resize_input(size: number): number;
    _web_input(): number;
    _web_output(): number;
    _web_start(): Promise<number>;
    _web_find_gpu(allowSoftware: boolean): Promise<number>;
    _web_load_model(parts: number): Promise<number>;
    _web_create_context(length: number, batch: number, outputs: number): Promise<number>;
    _web_metadata(): number;
    _web_description(): number;
    _web_trained_length(): number;
    _web_embedding_length(): number;
    _web_has_encoder(): number;
    _web_bos(): number;
    _web_eos(): number;
    _web_ends_generation(token: number): number;
    _web_tokenize(): number;
    _web_piece(token: number, special: boolean): number;
    _web_rewind(kept: number): Promise<number>;
    _web_decode(): Promise<number>;
    _web_embed(): Promise<number>;
    _web_set_sampler(temperature: number, topK: number, topP: number, seed: number): number;
    _web_sample(): Promise<number>;
  }

  export default function createModule(settings: {
    host: Host;
    instantiateWasm(imports: WebAssembly.Imports, receive: (instance: WebAssembly.Instance) => void): void;
    printErr(line: string): void;
  }): Promise<Module>;
}
