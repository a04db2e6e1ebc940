"""A farm's consent to the plan's level of privacy."""

from processes import QUICK, free_address


def test_the_farm_decides(machine, farms):
    coop = machine()
    address = free_address()
    accounts = {name: machine(name) for name in ("farm-1", "farm-2")}
    codes = {name: coop.invite(name) for name in accounts}

    def join(name, *options):
        return accounts[name].client(farms[name], address, "--invite", codes[name], *options)

    server = coop.start("farm-server", "--listen", address, "--farms", 2, "--privacy", "trusted-server", *QUICK)
    join("farm-1").fails("To agree to that, give --trust-server")
    server.says("Leaving out farm-1: it declined").end()

    server = coop.server(address, "--farms", 2, *QUICK)
    wary = join("farm-1")
    trusting = join("farm-2", "--trust-server")
    server.says("2 of 3 are here.\nA masked sum needs three farms")
    notice = wary.log.partition("Connected")[0]
    assert "masked sums of counts, scores, updates and features over three or more farms" in notice
    wary.end()
    server.end()
    server = coop.server(address, "--farms", 2, *QUICK)
    for process in (join("farm-1", "--trust-server"), trusting, server):
        process.succeeds()
