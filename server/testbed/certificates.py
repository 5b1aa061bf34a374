"""A key for each host, signed by an authority whose own key is never stored."""

import datetime
from ipaddress import IPv4Address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ...hierarchy.transport.connections import CA_CERTIFICATE_FILE, CERTIFICATE_FILE, KEY_FILE
from .placement import SERVER_HOST

PEM = serialization.Encoding.PEM
ISSUER = "Motorcade testbed"
VALID_DAYS = 3650


def create_certificates(directories: list[Path]) -> None:
    """Each of `directories` is named after its host. A complete set is kept: its hosts may be running."""
    ca_certificates = {
        path.read_bytes() if (path := directory / CA_CERTIFICATE_FILE).exists() else b"" for directory in directories
    }
    if len(ca_certificates) == 1 and all(ca_certificates):
        return
    ca_key = ec.generate_private_key(ec.SECP256R1())
    ca_certificate = _sign_certificate(ISSUER, ca_key, ca_key)
    for directory in directories:
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o700)
        (directory / CA_CERTIFICATE_FILE).unlink(missing_ok=True)
    for directory in directories:
        key = ec.generate_private_key(ec.SECP256R1())
        private_bytes = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (directory / KEY_FILE).touch(0o600)
        (directory / KEY_FILE).write_bytes(private_bytes)
        (directory / CERTIFICATE_FILE).write_bytes(_sign_certificate(directory.name, key, ca_key))
        # A SuperLink needs the public key of each SuperNode.
        public_bytes = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        (directory.with_name(SERVER_HOST) / f"{directory.name}.pub").write_bytes(public_bytes)
    for directory in directories:
        (directory / CA_CERTIFICATE_FILE).write_bytes(ca_certificate)  # last: it marks the set as complete


def _sign_certificate(name: str, key: ec.EllipticCurvePrivateKey, ca_key: ec.EllipticCurvePrivateKey) -> bytes:
    subject, issuer = (
        x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)]) for common_name in (name, ISSUER)
    )
    valid_from = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        issuer,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        valid_from,
        valid_from + datetime.timedelta(VALID_DAYS),
    ).add_extension(x509.BasicConstraints(ca=key is ca_key, path_length=None), critical=True)
    if key is not ca_key:
        names: list[x509.GeneralName] = [x509.DNSName(name)]
        if name == SERVER_HOST:  # a SuperLink's own processes call it at this address
            names.append(x509.IPAddress(IPv4Address("127.0.0.1")))
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    return builder.sign(ca_key, hashes.SHA256()).public_bytes(PEM)
