FROM python:3.14-slim

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
# PyPI's own PyTorch for Linux brings several gigabytes of CUDA.
RUN pip install --index-url https://download.pytorch.org/whl/cpu "torch>=2.16,<2.17" torchvision
COPY . /src
RUN pip install /src && rm -r /src

RUN useradd --uid 1000 --create-home farmfed \
    && mkdir /state /results \
    && chown farmfed /state /results
USER farmfed
# USER serves PyTorch, which asks for a name when the container runs under another id.
ENV FARMFED_HOME=/state HF_HOME=/state/hub USER=farmfed
VOLUME /state
WORKDIR /results
EXPOSE 8080

HEALTHCHECK --interval=10s --start-period=60s CMD ["farm-server", "status", "--check"]
CMD ["farm-server"]
