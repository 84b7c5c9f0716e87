//! Why a task did not commit, which decides whether it runs again.

use std::{any::Any, error::Error, fmt, io};

use crate::{Digest, StoreError};

/// Like `anyhow::Error`, this is not itself an `Error`, so that `?` accepts every error.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The task stopped because it was asked to. Retried free.
    Released,
    /// The store did not answer. Retried free.
    StoreAway(String),
    /// An input failed its hash. Whatever made it runs again, and then this task does.
    Damaged(Digest),
    /// Retried with backoff, a bounded number of times.
    Transient(String),
    /// Running it again would fail the same way.
    Permanent(String),
}

impl Failure {
    pub fn permanent(cause: impl Into<String>) -> Self {
        Self::Permanent(cause.into())
    }
}

impl<E: Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        match (&error as &dyn Any).downcast_ref() {
            Some(StoreError::Damaged(digest)) => Self::Damaged(*digest),
            Some(StoreError::Away(_)) => Self::StoreAway(error.to_string()),
            Some(StoreError::Unreadable { .. }) => Self::Transient(error.to_string()),
            // Other tasks share the memory, and may have ended by the next try.
            _ if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::OutOfMemory) => {
                Self::Transient(error.to_string())
            }
            _ => Self::Permanent(error.to_string()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Released => f.write_str("stopped on request"),
            Self::Damaged(digest) => StoreError::Damaged(*digest).fmt(f),
            Self::StoreAway(cause) | Self::Transient(cause) | Self::Permanent(cause) => f.write_str(cause),
        }
    }
}
