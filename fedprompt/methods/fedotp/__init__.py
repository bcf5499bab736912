"""FedOTP, a baseline: a global and a local text prompt share the patches by optimal transport."""

from fedprompt.methods.fedotp.method import FedOtp

__all__ = ["FedOtp"]
