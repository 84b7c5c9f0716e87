//! The gRPC protocol between the coordinator, its workers and its clients.

mod connect;

pub use connect::{Client, Credentials, MAX_MESSAGE_BYTES, SERVER_NAME, connect};
pub use tonic::{Code, Status};

tonic::include_proto!("twinset.v1");
