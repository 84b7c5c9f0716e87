//! The gRPC protocol between the coordinator, its workers and its clients.

mod connect;

pub use connect::{Client, Credentials, MAX_MESSAGE_BYTES, SERVER_NAME, connect};

tonic::include_proto!("twinset.v1");
