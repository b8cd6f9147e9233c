//! Why a container is waiting.

/// The reasons that Davit gives itself, and so can act on. Any other comes from the provider.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum WaitingReason {
    CrashLoopBackOff,
    CreateContainerConfigError,
    CreateContainerError,
    ErrImageNeverPull,
    ErrImagePull,
    ImageInspectError,
    ImagePullBackOff,
    InvalidImageName,
    PostStartHookError,
    RunContainerError,
    Other(String),
}

impl WaitingReason {
    const OWN: [Self; 10] = [
        Self::CrashLoopBackOff,
        Self::CreateContainerConfigError,
        Self::CreateContainerError,
        Self::ErrImageNeverPull,
        Self::ErrImagePull,
        Self::ImageInspectError,
        Self::ImagePullBackOff,
        Self::InvalidImageName,
        Self::PostStartHookError,
        Self::RunContainerError,
    ];

    /// Reads a reason from a stored status or a provider's report.
    pub fn parse(text: &str) -> Self {
        Self::OWN.into_iter().find(|reason| reason.as_str() == text).unwrap_or_else(|| Self::Other(text.into()))
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::CrashLoopBackOff => "CrashLoopBackOff",
            Self::CreateContainerConfigError => "CreateContainerConfigError",
            Self::CreateContainerError => "CreateContainerError",
            Self::ErrImageNeverPull => "ErrImageNeverPull",
            Self::ErrImagePull => "ErrImagePull",
            Self::ImageInspectError => "ImageInspectError",
            Self::ImagePullBackOff => "ImagePullBackOff",
            Self::InvalidImageName => "InvalidImageName",
            Self::PostStartHookError => "PostStartHookError",
            Self::RunContainerError => "RunContainerError",
            Self::Other(text) => text,
        }
    }
}

/// What keeps a container's next instance from starting.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Blocker {
    pub reason: WaitingReason,
    pub message: String,
}
