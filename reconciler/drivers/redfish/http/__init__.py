"""Talk HTTP to a Redfish service: connections, TLS, logins and retries."""
