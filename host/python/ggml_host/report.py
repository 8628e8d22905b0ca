"""The types of the command's JSON, whose fields the manual explains. A later version may add fields."""

from __future__ import annotations

from typing import Literal, TypedDict

Verdict = Literal["loaded", "outranked", "unsupported", "excluded", "incompatible", "broken", "crashed", "timed-out"]
PluginState = Literal[
    "in-use", "idle", "outscored", "unfit", "in-unused-folder", "changed", "deleted", "no-application"
]


class ApplicationDevice(TypedDict):
    name: str
    description: str
    type: str
    backend: str
    plugin: str | None
    device_id: str | None
    memory_total: int
    memory_free: int


class Device(ApplicationDevice):
    index: int
    label: str
    same_as: str | None
    isolated: bool
    caps: dict[str, bool]


class Core(TypedDict):
    path: str
    version: str
    api_version: int
    layout: str
    chosen: str


class DroppedDevice(TypedDict):
    name: str
    reason: str


class Plugin(TypedDict):
    path: str
    family: str
    variant: str | None
    origin: Literal["searched", "named", "built-in"]
    score: int | None
    api_version: int | None
    verdict: Verdict
    reason: str | None
    advice: str | None
    probed: bool
    printed: str | None
    dropped_devices: list[DroppedDevice]


class Place(TypedDict):
    path: str
    source: str
    candidates: int
    problem: str | None


class Host(TypedDict):
    version: str
    os: str
    cpu: str
    cpu_features: list[str]


class Finding(TypedDict):
    cause: str
    remedy: str
    command: str | None


class Gpu(TypedDict):
    name: str
    vendor: str | None
    pci_address: str | None
    kernel_driver: str | None
    used_as: list[str]
    findings: list[Finding]


class Backend(TypedDict):
    name: str
    file: str | None
    linked: bool
    devices: int
    features: list[list[str]]


class InstalledPlugin(TypedDict):
    plugin: str
    file: str
    state: PluginState


class Application(TypedDict):
    path: str
    name: str
    kind: Literal["plugins", "linked", "static", "unsupported"]
    release: str | None
    program: str | None
    core: str | None
    registry: str | None
    plugin_folder: str | None
    unused_folders: list[str]
    limitation: str | None
    devices: list[ApplicationDevice]
    devices_inferred: bool
    backends: list[Backend]
    ours: list[InstalledPlugin]
    findings: list[Finding]
    recommendations: list[str]


class TypeShare(TypedDict):
    type: str
    bytes: int


class Suitability(TypedDict):
    device: str
    share: float
    unsupported: list[TypeShare]
    memory_free: int
    fits: bool | None
    longest_context: int | None


class Model(TypedDict):
    path: str
    tensors: int
    bytes: int
    matrices: list[TypeShare]
    kv_cache: dict[str, int]
    refusal: str | None
    devices: list[Suitability]


class _IfAsked(TypedDict, total=False):
    model: Model


class Report(_IfAsked):
    schema_version: int
    core: Core | None
    devices: list[Device]
    plugins: list[Plugin]
    places: list[Place]
    warnings: list[str]
    host: Host
    application: Application | None
    gpus: list[Gpu]
