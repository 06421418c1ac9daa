# Runs commands side by side, then shows what each printed, and fails if any did. The caller sets $scratch.
together() {
    local jobs=() command job status=0
    for command in "$@"; do
        (eval "$command") > "$scratch/${#jobs[@]}.log" 2>&1 &
        jobs+=($!)
    done
    for job in "${!jobs[@]}"; do
        wait "${jobs[$job]}" || status=1
        cat "$scratch/$job.log"
    done
    printf '(at %d s)\n' "$SECONDS"
    return "$status"
}
