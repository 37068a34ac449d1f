/* Where agentrt puts these programs. src/lib.rs has the same names. */
#pragma once

#define DIRECTORY "/dev/agentrt/bin"
#define LIBRARY DIRECTORY "/libpretend.so"
#define FILTER DIRECTORY "/filter.bpf"
#define SUDO DIRECTORY "/sudo"
#define SYSLOG_SOCKET "/run/syslog.socket"
