//! Deadline, limits, process watch and control socket.
