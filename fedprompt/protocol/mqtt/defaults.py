"""Where a broker usually is, and what it takes. These stand alone, so that --help stays quick."""

DEFAULT_PORT, DEFAULT_TLS_PORT = 1883, 8883
MAX_PAYLOAD_BYTES = 128 * 1024
LOOPBACK = "127.0.0.1"
LOCAL_BROKER = f"mqtt://{LOOPBACK}:{DEFAULT_PORT}"
