import os
import sys

import av
import numpy as np
import pytest
from support.commands import spawn


def noise_clip(path, seed):
    """One frame that makes a JPEG of about 2 MB."""
    pixels = np.random.default_rng(seed).integers(0, 256, (1250, 2000), np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream("mjpeg", 1, options={"qmax": "4"})
        stream.width, stream.height, stream.pix_fmt = 2000, 1250, "yuvj420p"
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="gray")))
        container.mux(stream.encode(None))


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory figure")
@pytest.mark.slow
def test_memory_does_not_grow_with_the_suite(job_of, server, tmp_path):
    counts = (30, 200)
    job = job_of(counts[1])
    for n in range(counts[1]):
        noise_clip(job.suite / f"clips/own/c{n:04}.mp4", n)
    sizes = []

    def script(call):
        sizes.extend(map(len, call.jpegs))
        server.calls.clear()

    server.script = script
    peaks_mb = []
    for count in counts:
        job.out = tmp_path / f"run{count}"
        process = spawn(*job.args("--sample", count, "--concurrency", 4, "--skip-check"))
        output = process.stdout.read() + process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, output
        peaks_mb.append(usage.ru_maxrss / 1024)

    assert min(sizes) > 1_800_000
    assert peaks_mb[1] - peaks_mb[0] < 100
    assert (job.out / "run.sqlite").stat().st_size < 12_000 * counts[1]
