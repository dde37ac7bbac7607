"""Joins a boot's address spaces and execs into one row for each program that ran."""

from underwatch.report.source import EVER, Source

# Of a row of `report_programs`: it lived between the times asked for.
PRESENT = "position <= $last and (fell is null or fell >= $first)"


def find_programs(boot: Source) -> None:
    """Makes `report_programs`, of numbers alone, so that millions of rows stay small.

    `position`, `exec` and `fell` are the positions of a row's first event, its exec and its exit.
    """
    # A rollback can bring a space back, so it has ended only if it exited after its last start.
    boot.run(
        f"""create or replace temp table report_spaces as
        with told as (
            select space, position, position as rose, if("rollback", null, time) as born
            from process_start where {EVER}
            union all by name
            select space, position, position as fell, time as died, cpu_time
            from process_exit where {EVER}
            union all by name
            select if(space > 0, space, -position) as space, position, position as exec,
                time as born, pid, ppid, previous_space as previous
            from process_exec where {EVER})
        select space, min(position) as position, min(born) as born,
            if(max(fell) > coalesce(max(rose), -1), max(fell), null) as fell, max(died) as died,
            arg_max(cpu_time, fell) as cpu_time,
            max(exec) as exec, max(pid) as pid, max(ppid) as ppid, max(previous) as previous
        from told group by space"""
    )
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
