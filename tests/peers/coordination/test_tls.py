"""Who is refused by a coordinator with mutual TLS."""

import shutil
import ssl

import pytest
from jobs import fails, fetch


def options(files, prefix=None):
    names = "mtls_cert_file", "mtls_key_file", "mtls_ca_file", "mtls_peer_uri_prefix"
    return dict(zip(names, (*files, prefix), strict=True))


def flags(files):
    return "--tls-cert", files[0], "--tls-key", files[1], "--tls-ca", files[2]


def test_strangers_are_refused_on_both_ports(jobs, certificates):
    files = certificates()
    server = jobs.serve(1, *flags(files), "--http", "127.0.0.1:0")
    with fails("UNAUTHENTICATED", "requires mutual TLS"):
        jobs.connect(server.address, [0])
    with fails("UNAUTHENTICATED", "TLS"):
        jobs.connect(server.address, [0], **options(certificates(issuer="theirs")))

    assert fetch(server.url.replace("https", "http") + "healthz")[0] == 403
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(files[2])
    with pytest.raises(OSError):
        fetch(server.url + "healthz", context=context)
    context.load_cert_chain(*files[:2])
    assert fetch(server.url + "healthz", context=context) == (200, "ok\n")
    report = jobs.ferrule("status", server.address, *flags(files)).finish()
    assert report[0] == "1 node: 1 never started"


def test_both_ends_check_names(jobs, certificates):
    ours, other = certificates("URI:spiffe://job/node"), certificates("URI:spiffe://job.other/node")
    address = jobs.service(1, **options(ours, "spiffe://job/")).address
    with fails("UNAUTHENTICATED", "required prefix"):
        jobs.connect(address, [0], **options(other, "spiffe://job/"))
    with fails("UNAUTHENTICATED", "no URI that starts with"):
        jobs.connect(address, [0], **options(ours, "spiffe://job.other/"))
    with fails("UNAUTHENTICATED", "127.0.0.1"):
        jobs.connect(address, [0], **options(ours))
    with fails("INVALID_ARGUMENT", "slash"):
        jobs.service(1, **options(ours, "spiffe://job"))
    with fails("INVALID_ARGUMENT", ours[1], "no PEM certificate"):
        jobs.service(1, **options((ours[1], ours[1], ours[2])))


def test_renewed_certificates_are_used_without_a_restart(jobs, certificates, tmp_path):
    live = [tmp_path / name for name in ("cert", "key", "ca")]
    for source, target in zip(certificates("DNS:old.invalid"), live, strict=True):
        shutil.copy(source, target)
    address = jobs.service(1, **options(live)).address
    with fails("UNAUTHENTICATED"):
        jobs.connect(address, [0], **options(certificates()))
    for source, target in zip(certificates(), live, strict=True):
        shutil.copy(source, target)
    assert jobs.connect(address, [0], **options(certificates()))[0].key_value_increment("n", 1) == 1
