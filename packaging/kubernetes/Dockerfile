# The node installer's image. From the root of the checkout:
#   cargo build --release && cp target/release/agentrt packaging/kubernetes/
#   docker build --tag agentrt-installer packaging/kubernetes
# The binary runs on the node, so build it against a C library no newer than the node's.
ARG BASE=busybox
FROM $BASE
COPY agentrt install-node /opt/
CMD ["/opt/install-node"]
