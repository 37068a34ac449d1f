//! The allowlisting proxy.
