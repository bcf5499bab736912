"""The real client, for simulated devices that have no state folder."""

from fedprompt.edge_runtime.federation.client import FederatedClient
from fedprompt.edge_runtime.federation.masking import Masking
from fedprompt.protocol.mqtt.topics import Topics


def plain_client(bundle, connect, name):
    """For plain rounds only, in which its masking stores nothing."""
    masking = Masking(bundle, bundle.folder, name)
    return FederatedClient(bundle, connect, Topics(), name, masking=masking)


def run_client(client, member):
    """Return when it is stopped or, for a member that tunes, when the last round is done."""
    with client.connected():
        while not client.stopping:
            client.poll(member)
