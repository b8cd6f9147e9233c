"""Certificates as OpenSSL makes them, including the odd and the wrong ones that `Authority` never issues."""

from harness import KeyPair, run, scratch, tool, unique
from harness.process import Word

CA = "basicConstraints=critical,CA:TRUE"
THIS_MACHINE = "subjectAltName=IP:127.0.0.1,DNS:localhost"


def certificate(issuer: KeyPair | None, *extensions: str, expired: bool = False, rsa: bool = False) -> KeyPair:
    """A pair for a member of `system:masters`, followed by its issuer's chain.

    It signs itself if there is no issuer, and is X.509 version 1 if there are no extensions.
    """
    folder = scratch("pki")
    pair = KeyPair(folder / "tls.crt", folder / "tls.key")
    options: list[Word] = ["-subj", f"/O=system:masters/CN={unique('subject')}"]
    options += ["-newkey", "rsa:2048"] if rsa else ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    options += ["-not_before", "20200101000000Z", "-not_after", "20210101000000Z" if expired else "20990101000000Z"]
    options += ["-CA", issuer.cert, "-CAkey", issuer.key] if issuer else []
    options += ["-x509", *(f"-addext={extension}" for extension in extensions)] if extensions else ["-x509v1"]
    run(tool("openssl"), "req", "-config", "/dev/null", "-noenc", "-out", pair.cert, "-keyout", pair.key, *options)
    if issuer:
        pair.cert.write_text(pair.cert.read_text() + issuer.cert.read_text())
    return pair


def alone(pair: KeyPair) -> KeyPair:
    """The same pair without its issuer's chain."""
    end = "-----END CERTIFICATE-----\n"
    leaf = scratch("pki") / "tls.crt"
    leaf.write_text(pair.cert.read_text().split(end)[0] + end)
    return KeyPair(leaf, pair.key)
