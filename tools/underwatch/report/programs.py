"""Joins a boot's address spaces and execs into one row for each program that ran."""

import itertools

from underwatch.report.source import EVER, Source

# Of a row of `report_programs`: it lived between the times asked for.
PRESENT = "position <= $last and (fell is null or fell >= $first)"
_SLICE = 200_000  # events


def find_programs(boot: Source) -> None:
    """Makes `report_programs`, of numbers alone, so that millions of rows stay small.

    `position`, `exec` and `fell` are the positions of a row's first event, its exec and its exit.
    """
    _find_spaces(boot)
    # An exec ends the space of the fork before it is reported. That of a vfork parent lives on.
    boot.run(
        """create or replace temp table report_programs as
        select own.space, fork.space as fork, own.exec, own.pid, own.ppid, own.previous, own.fell,
            least(own.position, fork.position) as position, least(own.born, fork.born) as born,
            if(own.fell is null, null, own.died) as died,
            if(own.fell is null, null, own.cpu_time + coalesce(fork.cpu_time, 0)) as cpu_time
        from report_spaces own
        left join (
            select space, position, born, fell, cpu_time from report_spaces where exec is null) fork
            on fork.space = own.previous and fork.fell between own.position and own.exec
        where own.exec is not null"""
    )
    boot.run(
        """insert into report_programs by name
        select space, position, born, fell, if(fell is null, null, died) as died,
            if(fell is null, null, cpu_time) as cpu_time
        from (from report_spaces where exec is null) own
        anti join report_programs on own.space = report_programs.fork"""
    )
    boot.run("drop table report_spaces")


def _find_spaces(boot: Source) -> None:
    boot.run(
        f"""create temp table report_told as
        select space, position, position as rose, if("rollback", null, time) as born
        from process_start where {EVER}
        union all by name
        select space, position, position as fell, time as died, cpu_time
        from process_exit where {EVER}
        union all by name
        select if(space > 0, space, -position) as space, position, position as exec,
            time as born, pid, ppid, previous_space as previous
        from process_exec where {EVER}"""
    )
    # Millions of such wide groups at once can exhaust DuckDB's memory, though it spills.
    cuts = boot.rows(
        f"""select distinct space from report_told
        where rowid % {_SLICE} = {_SLICE - 1} and space is not null order by space"""
    )
    action = "create temp table report_spaces as"
    for low, high in itertools.pairwise(
        [-(1 << 63), *(cut["space"] for cut in cuts), (1 << 63) - 1]
    ):
        # A rollback can bring a space back, so it has ended only if it exited after its last start.
        boot.run(
            f"""{action} select space, min(position) as position, min(born) as born,
                if(max(fell) > coalesce(max(rose), -1), max(fell), null) as fell, max(died) as died,
                arg_max(cpu_time, fell) as cpu_time,
                max(exec) as exec, max(pid) as pid, max(ppid) as ppid, max(previous) as previous
            from report_told where space > $low and space <= $high group by space""",
            low=low,
            high=high,
        )
        action = "insert into report_spaces"
    boot.run("drop table report_told")
