//go:build unix

package process

import (
	"fmt"
	"strings"
)

// guardScript is the guard's program. Each line of its input replaces the entry in one slot:
//
//	SLOT CHILD DIRECTORY
//
// CHILD is a process group, or "-" for none. While a child is being started, and the host does
// not know its id yet, CHILD is an entry of that child's environment, by which to look for it.
// The input ends when the host dies.
//
// At first only the plugin itself gets SIGTERM, since its shutdown hooks may need its children.
// They get the signal once the plugin has ended. The timer outlasts the 1.5 seconds that
// goplugin's own plugins allow their hooks.
//
// Pipes work in both directions on FreeBSD and Solaris. Once the host has died, a write to the
// shell's output therefore raises SIGPIPE there.
const guardScript = `
trap '' HUP INT QUIT PIPE TERM
top=0
while read -r slot child dir; do
	eval "child$slot=\$child dir$slot=\$dir"
	[ "$slot" -le "$top" ] || top=$slot
done

inspect() {
	read -r stat <"/proc/$1/stat" || return
	set -- ${stat##*) }
	state=$1 pgrp=$3
}

search() {
	sleep 0.05
	read -r self stat </proc/self/stat && [ "$self" = $$ ] || return
	for file in $(grep -lwF -e "$1" /proc/[0-9]*/environ); do
		file=${file#/proc/}
		inspect "${file%/environ}" && [ "$pgrp" -gt 1 ] && groups="$groups $pgrp"
	done
}

ended() {
	! kill -s 0 "$1" || { inspect "$1" && [ "$state" = Z ]; }
}

groups= dirs= told=
while [ "$top" -gt 0 ]; do
	eval "child=\$child$top dirs=\"\$dirs \$dir$top\""
	top=$((top - 1))
	case $child in
	*=*) search "$child" ;;
	[1-9]*) groups="$groups $child" ;;
	esac
done

for group in $groups; do
	kill -s TERM "$group"
	kill -s CONT -- "-$group"
done
sleep 0.01 || exit
sleep 1.75 &
timer=$!
while [ -n "$groups" ] && kill -s 0 "$timer"; do
	sleep 0.05
	left=
	for group in $groups; do
		kill -s 0 -- "-$group" || continue
		left="$left $group"
		case "$told " in
		*" $group "*) ;;
		*) ended "$group" && kill -s TERM -- "-$group" && told="$told $group" ;;
		esac
	done
	groups=$left
done
[ -n "$groups" ] || kill -s KILL "$timer"
for group in $groups; do
	kill -s KILL -- "-$group"
done

for dir in $dirs; do
	dir=$(printf '%b.' "$dir")
	dir=${dir%.}
	rm -rf -- "$dir" || { sleep 0.05; chmod -R u+rwx "$dir"; rm -rf -- "$dir"; }
done
wait
`

// escapePath makes a path one plain word, which printf's %b turns back into the path.
func escapePath(path string) string {
	var word strings.Builder
	for _, c := range []byte(path) {
		if c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '/' {
			word.WriteByte(c)
		} else {
			fmt.Fprintf(&word, `\0%03o`, c)
		}
	}
	return word.String()
}
