"""The tables that attention.py prints for the docs."""

from statistics import geometric_mean

from cases import Case
from contest import SHARPENING
from driver import Result, print_table
from peers import SPECIALISED, UNAVAILABLE

OTHERS = {"untuned": "Untuned", "sm_80": "sm_80 source"}


def speed_up(result: Result, name: str) -> float:
    return float(result["flex"] / result[name])


def sharing(result: Result) -> float:
    passes = result["compile"]
    return float(sum(each["unshared_bytes"] for each in passes) / sum(each["loaded_bytes"] for each in passes))


def case_row(case: Case, result: Result) -> Result:
    products = 7 if len(result["compile"]) > 1 else 2  # What the result needs, not what Ziggs works out twice.
    pairs = result["compile"][0]["live_pairs"] * case.batch * case.heads / case.mask_heads
    return {
        "Case": case.name,
        "Tuned Flex": round(result["flex"]),
        "Ziggs": round(result["tuned"]),
        "Speed-up": speed_up(result, "tuned"),
        "Live TFLOP/s": round(2 * products * case.head_dim * pairs / result["tuned"] / 1e6),
        **{heading: round(result[name]) for name, heading in OTHERS.items() if name in result},
        "Sharing": sharing(result),
        "Error / allowed": result["error"],
        f"At {SHARPENING} times": result["sharp error"],
        "Kernel": ", ".join(each["winner"].split(",")[0] for each in result["tune"][-2:]),
    }


def family_row(families: list[str], results: list[Result]) -> Result:
    def mean(name: str) -> float:
        return geometric_mean(speed_up(result, name) for result in results)

    return {
        "Cases": f"{len(results)} {', '.join(families)}",
        "Speed-up": mean("tuned"),
        "Least": min(speed_up(result, "tuned") for result in results),
        **{heading: mean(name) for name, heading in OTHERS.items() if name in results[0]},
        "Sharing": geometric_mean(map(sharing, results)),
    }


def dynamic_row(case: Case, result: Result) -> Result:
    return {
        "Case": case.name,
        "Tuned Flex": round(result["flex"]),
        "Dynamic mask": round(result["dynamic"]),
        "Speed-up": speed_up(result, "dynamic"),
    }


def peer_row(case: Case, result: Result, peers: list[str]) -> Result:
    times = result["peers"]
    return {
        "Case": case.name,
        "Ziggs": round(result["tuned"]),
        **{peer: round(times[peer]) if peer in times else None for peer in peers},
        "Speed-up over the best": min(times.values()) / result["tuned"],
    }


def print_peers(results: dict[Case, Result]) -> None:
    peers = [peer for peer in SPECIALISED if any(peer in result["peers"] for result in results.values())]
    if rows := [peer_row(case, result, peers) for case, result in results.items() if result["peers"]]:
        print_table(rows)
        speed_ups = [row["Speed-up over the best"] for row in rows]
        print(f"\nOver the best of those: {geometric_mean(speed_ups):.2f}, and at least {min(speed_ups):.2f}.")
    missing: dict[tuple[str, str], list[str]] = {failure: [] for failure in UNAVAILABLE.items()}
    for case, result in results.items():
        for failure in result["failures"].items():
            missing.setdefault(failure, []).append(case.name)
    print("\nNot run:\n")
    for (name, why), cases in sorted(missing.items()):
        where = f", on {', '.join(cases)}" if 0 < len(cases) < len(results) else ""
        print(f"- {name}{where}: {why}")


def print_tables(results: dict[Case, Result]) -> None:
    print_table(case_row(case, result) for case, result in results.items())
    print_table(
        family_row(families, chosen)
        for families in (["fine"], ["coarse"], ["fine", "coarse"], ["token"], ["fine", "coarse", "token"])
        if (chosen := [result for case, result in results.items() if case.family in families])
    )
    if rows := [dynamic_row(case, result) for case, result in results.items() if "dynamic" in result]:
        print_table(rows)
    print_peers(results)
