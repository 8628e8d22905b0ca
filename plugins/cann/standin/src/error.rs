//! ACL's error codes, and the API rules whose violations the stand-in reports.

pub type Result<T = ()> = std::result::Result<T, Error>;

pub mod code {
    pub const INVALID_PARAM: i32 = 100_000;
    pub const UNINITIALIZED: i32 = 100_001;
    pub const REPEAT_INITIALIZE: i32 = 100_002;
    pub const REPEAT_FINALIZE: i32 = 100_037;
    pub const RT_PARAM_INVALID: i32 = 107_000;
    pub const INVALID_DEVICE: i32 = 107_001;
    pub const CONTEXT_NULL: i32 = 107_002;
    pub const STREAM_CONTEXT: i32 = 107_003;
    pub const STREAM_CAPTURED: i32 = 107_027;
    pub const STREAM_NOT_CAPTURED: i32 = 107_029;
    pub const CAPTURE_MODE: i32 = 107_030;
    pub const CAPTURE_WRONG_THREAD: i32 = 107_038;
    pub const CAPTURE_BLOCKED: i32 = 107_041;
    pub const NN_NULL: i32 = 161_001;
    pub const NN_INVALID: i32 = 161_002;
    pub const NOT_SUPPORTED: i32 = 207_000;
    pub const OUT_OF_MEMORY: i32 = 207_001;
    pub const NO_DEVICE: i32 = 207_004;
    pub const NO_EVENT: i32 = 207_007;
    pub const NO_STREAM: i32 = 207_008;
    pub const NN_RUNTIME: i32 = 361_001;
    pub const INTERNAL: i32 = 507_000;
    pub const AICORE_EXCEPTION: i32 = 507_015;
    pub const VECTOR_CORE_EXCEPTION: i32 = 507_035;
    pub const CAPTURE_INVALIDATED: i32 = 507_903;
    pub const NN_INNER: i32 = 561_000;
}

/// A class of API misuse. `README.md` lists what violates each rule.
#[derive(Clone, Copy)]
pub enum Rule {
    Order,
    CurrentDevice,
    PeerAccess,
    Handle,
    Argument,
    Bounds,
    Alignment,
    Padding,
    Workspace,
    ExecutorReuse,
    FreeBeforeSynchronize,
    GraphLifetime,
    Race,
    Capture,
    Operation,
    NotModelled,
}

impl Rule {
    pub fn name(self) -> &'static str {
        match self {
            Self::Order => "order",
            Self::CurrentDevice => "current-device",
            Self::PeerAccess => "peer-access",
            Self::Handle => "handle",
            Self::Argument => "argument",
            Self::Bounds => "bounds",
            Self::Alignment => "alignment",
            Self::Padding => "padding",
            Self::Workspace => "workspace",
            Self::ExecutorReuse => "executor-reuse",
            Self::FreeBeforeSynchronize => "free-before-synchronize",
            Self::GraphLifetime => "graph-lifetime",
            Self::Race => "race",
            Self::Capture => "capture",
            Self::Operation => "operation",
            Self::NotModelled => "not-modelled",
        }
    }

    /// The error for a violation of this rule, with the rule's default error code.
    pub fn broken(self, text: impl Into<String>) -> Error {
        let code = match self {
            Self::CurrentDevice => code::STREAM_CONTEXT,
            Self::Capture => code::STREAM_CAPTURED,
            Self::NotModelled => code::NOT_SUPPORTED,
            _ => code::RT_PARAM_INVALID,
        };
        Error { code, rule: Some(self), text: text.into() }
    }
}

pub struct Error {
    pub code: i32,
    /// The rule that the caller violated. `None` if the caller is not at fault, as when memory runs out.
    pub rule: Option<Rule>,
    pub text: String,
}

impl Error {
    /// An error that does not count as a violation, such as an injected failure or an exhausted resource.
    pub fn blameless(code: i32, text: impl Into<String>) -> Self {
        Self { code, rule: None, text: text.into() }
    }

    pub fn with_code(self, code: i32) -> Self {
        Self { code, ..self }
    }

    /// Translates a runtime error code to the code that an aclnn function returns for the same error.
    pub fn in_aclnn(self) -> Self {
        match self.code {
            code::RT_PARAM_INVALID | code::NOT_SUPPORTED => self.with_code(code::NN_INVALID),
            code::UNINITIALIZED | code::CONTEXT_NULL | code::STREAM_CONTEXT | code::CAPTURE_INVALIDATED => {
                self.with_code(code::NN_RUNTIME)
            }
            _ => self,
        }
    }
}
