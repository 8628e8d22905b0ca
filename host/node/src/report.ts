/** The types of the command's JSON, whose fields the manual explains. A later version may add fields. */

export type Verdict =
  | "loaded"
  | "outranked"
  | "unsupported"
  | "excluded"
  | "incompatible"
  | "broken"
  | "crashed"
  | "timed-out";

export type PluginState =
  | "in-use"
  | "idle"
  | "outscored"
  | "unfit"
  | "in-unused-folder"
  | "changed"
  | "deleted"
  | "no-application";

export interface ApplicationDevice {
  name: string;
  description: string;
  type: string;
  backend: string;
  plugin: string | null;
  device_id: string | null;
  memory_total: number;
  memory_free: number;
}

export interface Device extends ApplicationDevice {
  index: number;
  label: string;
  same_as: string | null;
  isolated: boolean;
  caps: Record<string, boolean>;
}

export interface Core {
  path: string;
  version: string;
  api_version: number;
  layout: string;
  chosen: string;
}

export interface DroppedDevice {
  name: string;
  reason: string;
}

export interface Plugin {
  path: string;
  family: string;
  variant: string | null;
  origin: "searched" | "named" | "built-in";
  score: number | null;
  api_version: number | null;
  verdict: Verdict;
  reason: string | null;
  advice: string | null;
  probed: boolean;
  printed: string | null;
  dropped_devices: DroppedDevice[];
}

export interface Place {
  path: string;
  source: string;
  candidates: number;
  problem: string | null;
}

export interface Host {
  version: string;
  os: string;
  cpu: string;
  cpu_features: string[];
}

export interface Finding {
  cause: string;
  remedy: string;
  command: string | null;
}

export interface Gpu {
  name: string;
  vendor: string | null;
  pci_address: string | null;
  kernel_driver: string | null;
  used_as: string[];
  findings: Finding[];
}

export interface Backend {
  name: string;
  file: string | null;
  linked: boolean;
  devices: number;
  features: [name: string, value: string][];
}

export interface InstalledPlugin {
  plugin: string;
  file: string;
  state: PluginState;
}

export interface Application {
  path: string;
  name: string;
  kind: "plugins" | "linked" | "static" | "unsupported";
  release: string | null;
  program: string | null;
  core: string | null;
  registry: string | null;
  plugin_folder: string | null;
  unused_folders: string[];
  limitation: string | null;
  devices: ApplicationDevice[];
  devices_inferred: boolean;
  backends: Backend[];
  ours: InstalledPlugin[];
  findings: Finding[];
  recommendations: string[];
}

export interface TypeShare {
  type: string;
  bytes: number;
}

export interface Suitability {
  device: string;
  share: number;
  unsupported: TypeShare[];
  memory_free: number;
  fits: boolean | null;
  longest_context: number | null;
}

export interface Model {
  path: string;
  tensors: number;
  bytes: number;
  matrices: TypeShare[];
  kv_cache: Record<string, number>;
  refusal: string | null;
  devices: Suitability[];
}

export interface Listing {
  schema_version: number;
  core: Core | null;
  devices: Device[];
  plugins: Plugin[];
  places: Place[];
  warnings: string[];
}

export interface Report extends Listing {
  host: Host;
  application: Application | null;
  gpus: Gpu[];
  model?: Model;
}
