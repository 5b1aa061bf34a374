# The one image of the testbed: see docs/testbed.md.

FROM python:3.12-slim AS requirements
COPY pyproject.toml /
RUN python -c "import tomllib; \
    print(*tomllib.load(open('/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > /requirements.txt

FROM python:3.12-slim AS libraries
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1
# The default wheel would bring gigabytes of CUDA.
RUN pip install --no-deps torch --index-url https://download.pytorch.org/whl/cpu
# The base image comes without the standard library's bytecode.
RUN --mount=from=requirements,target=/mnt pip install --requirement /mnt/requirements.txt \
    && python -m compileall -q -x 'site-packages|/tests?/' /usr/local/lib/python3.12
ENV PYTHONPATH=/opt/source PYTHONSAFEPATH=1 NUMBA_CACHE_DIR=/opt/kernels OMP_NUM_THREADS=1

FROM libraries
RUN --mount=target=/mnt/source mkdir /opt/source /scratch && cp -R /mnt/source /opt/source/motorcade \
    && python -m compileall -q /opt/source \
    && printf '#!/usr/local/bin/python\nfrom motorcade.server.cli import app\napp()\n' > /usr/local/bin/motorcade \
    && chmod -R a+rX /opt/source && chmod a+rwx /scratch && chmod a+rx /usr/local/bin/motorcade
# A round with both built-in apps compiles their kernels, the planner's and the network's. The cache mount keeps them
# between builds, so only those whose source has changed are compiled again.
RUN --mount=type=cache,id=motorcade-kernels,target=/mnt/kernels,sharing=locked --mount=type=tmpfs,target=/tmp \
    NUMBA_CACHE_DIR=/mnt/kernels python -c "from motorcade.server import Scenario, run; \
    apps = ['services.offloading.app=offloading', 'services.classify.app=classify']; \
    run(Scenario.load('testbed', ['rounds=1', *apps]), '/tmp/run', report=False)" \
    && cp -R /mnt/kernels /opt/kernels && chmod -R a+rwX /opt/kernels
ENV HOME=/scratch TMPDIR=/scratch \
    PYTHONUNBUFFERED=1 MALLOC_ARENA_MAX=2 GRPC_DNS_RESOLVER=native GRPC_VERBOSITY=NONE COLUMNS=160
USER 65534:65534
ENTRYPOINT ["python", "-m", "motorcade.server.testbed"]
