//! Everything that bounds the gate's memory and patience. docs/network.md states these.

use std::time::Duration;

/// Open connections from the workload.
pub const CONNECTIONS: usize = 1024;
/// Open connections from outside. Counted apart, so that neither side can starve the other.
pub const INGRESS_CONNECTIONS: usize = 512;
/// HTTP requests that the gate has read and not finished answering, over all connections.
pub const REQUESTS: usize = 512;
/// So many may wait for their turn at each of those three limits, for so long.
pub const QUEUE: usize = 2048;
pub const QUEUE_TIME: Duration = Duration::from_secs(10);
/// Refused HTTP/2 requests whose bodies are being read and thrown away. Others are cut off.
pub const DISCARDS: usize = 128;
/// Concurrent requests on one HTTP/2 connection.
pub const STREAMS: u32 = 100;
/// Bytes in the head of a request.
pub const HEAD_BYTES: usize = 64 << 10;
/// Bytes in a body that a rule judges. It is held whole until then.
pub const JUDGED_BODY_BYTES: usize = 256 << 10;
/// Fields in the head of a response.
pub const RESPONSE_HEADERS: usize = 300;
/// Bytes that are buffered for one direction of one HTTP request or WebSocket.
pub const BUFFER_BYTES: usize = 128 << 10;
/// Bytes that an HTTP/2 server may send ahead for one request.
pub const WINDOW_BYTES: u32 = 512 << 10;
/// How long a client may take over a request's head, a TLS handshake or a DNS query.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// How long a server may take to accept a connection, and again to finish a TLS handshake.
pub const DIAL_TIME: Duration = Duration::from_secs(15);
/// How long a captured client's first packet waits to learn whether its server is up.
pub const SYN_TIME: Duration = Duration::from_secs(4);
/// How long a denied connection waits for an operator who is watching.
pub const HOLD_TIME: Duration = Duration::from_secs(20);
/// DNS queries a second.
pub const QUERIES_A_SECOND: u32 = 2000;
/// Names that have a synthetic address at one time.
pub const NAMES: usize = 8192;
/// Containers whose own roots are accepted, of those that share the gate.
pub const BUNDLES: usize = 64;
/// Certificates that are kept for the hosts whose TLS is opened.
pub const CERTIFICATES: usize = 256;
