"""Say why a connection could not be opened, without naming the host."""

import os
import socket
import ssl


def why_not_connected(problem: OSError | ValueError) -> str:
    if isinstance(problem, ssl.SSLCertVerificationError):
        reason = problem.verify_message.partition(",")[0]  # What follows a comma names the host.
        return f"the TLS certificate is not trusted ({reason}); set `caFile` or `fingerprint`"
    if isinstance(problem, ssl.SSLError):
        return f"cannot connect: the TLS handshake failed ({problem.reason})"
    if isinstance(problem, socket.gaierror) or not isinstance(problem, OSError):
        return "cannot connect: the host name does not resolve"
    return f"cannot connect: {os.strerror(problem.errno).lower() if problem.errno else 'the host is unreachable'}"
