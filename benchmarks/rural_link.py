"""Five farms behind a link with 5% packet loss each way, 300 ms of round-trip delay and a two-minute blackout.

Needs Linux, root and iproute2. The server and each farm get a network namespace, and this script carries the packets
between their TUN devices, so no packet reaches any other network.
"""

import fcntl
import os
import random
import select
import struct
import subprocess
import threading
import time
from collections import deque
from contextlib import ExitStack

from harness import bench, parser, show, summary

FARMS = 5
LOSS = 0.05
ONE_WAY_SECONDS = 0.15
BLACKOUT_SECONDS = 120
TUNSETIFF = 0x400454CA
IFF_TUN_NO_PI = 0x1001
SERVER = "10.77.0.1:8080"


class Countryside(ExitStack):
    def __init__(self, hosts: int) -> None:
        super().__init__()
        self.dark = False
        self.namespaces = [f"farmfed-{os.getpid()}-{host}" for host in range(hosts)]
        self._devices = [self._device(host) for host in range(hosts)]
        self._over = threading.Event()
        carrier = threading.Thread(target=self._carry)
        carrier.start()
        self.callback(carrier.join)
        self.callback(self._over.set)

    def _device(self, host: int) -> int:
        namespace = self.namespaces[host]
        name = f"ff{os.getpid()}h{host}"
        subprocess.run(["ip", "netns", "add", namespace], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", namespace])
        device = os.open("/dev/net/tun", os.O_RDWR)
        self.callback(os.close, device)
        fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", name.encode(), IFF_TUN_NO_PI))
        subprocess.run(["ip", "link", "set", name, "netns", namespace], check=True)
        for setting in (f"addr add 10.77.0.{host + 1}/24 dev {name}", f"link set {name} up", "link set lo up"):
            subprocess.run(["ip", "-n", namespace, *setting.split()], check=True)
        return device

    def _carry(self) -> None:
        rng = random.Random(0)
        in_flight = deque()
        while not self._over.is_set():
            for device in select.select(self._devices, [], [], 0.005)[0]:
                packet = os.read(device, 65536)
                is_ours = packet[0] >> 4 == 4 and 0 < packet[19] <= len(self._devices)
                if is_ours and not self.dark and rng.random() >= LOSS:
                    in_flight.append((time.monotonic() + ONE_WAY_SECONDS, packet))
            while in_flight and in_flight[0][0] <= time.monotonic():
                packet = in_flight.popleft()[1]
                os.write(self._devices[packet[19] - 1], packet)


def main() -> None:
    arguments, plan_options = parser(__doc__).parse_known_args()
    crop = arguments.data / "beans"
    plan = ["--farms", FARMS, *plan_options]
    with bench() as here, Countryside(FARMS + 1) as country:
        _, calm = here.simulate(crop, *plan, home="simulation")
        inside = [["ip", "netns", "exec", namespace] for namespace in country.namespaces]
        server = here.start(*inside[0], "farm-server", "--out", "rural", *plan)
        farms = []
        for host, (name, data) in enumerate(here.farm_folders(crop / "train", calm).items(), start=1):
            code = here.start("farm-server", "invite", name).finish()
            options = ["--data", data, "--server", SERVER, "--invite", code, "--out", f"model-{name}"]
            farms.append(here.start(*inside[host], "farm-client", *options, home=f"home-{name}"))
        server.await_line("Round 1 of", seconds=4 * 3600)
        country.dark = True
        time.sleep(BLACKOUT_SECONDS)
        country.dark = False
        for command in (server, *farms):
            command.finish()
        models = [path.read_bytes() for path in here.folder.glob("model-*/model.safetensors")]
        show(
            farms_with_the_model=models.count((here.folder / "rural" / "model.safetensors").read_bytes()),
            farms_in_each_round=[len(one["weights"]) for one in summary(here.folder / "rural")["rounds"]],
            same_as_on_a_clean_link=models[0] == (calm / "model.safetensors").read_bytes(),
            reconnections=sum(farm.log.read_text().count("Connected to") - 1 for farm in farms),
            seconds=server.seconds,
        )


if __name__ == "__main__":
    main()
