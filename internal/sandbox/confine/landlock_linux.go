//go:build linux && (amd64 || arm64)

package confine

import (
	"io/fs"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The versions of Landlock that added something that the sandbox uses.
const (
	landlockRefer    = 2
	landlockTruncate = 3
	landlockTCP      = 4
	landlockIoctl    = 5
	landlockScopes   = 6
	landlockConnect  = 9
)

const (
	// rightConnect is LANDLOCK_ACCESS_FS_RESOLVE_UNIX.
	rightConnect = 1 << 16
	rightsRead   = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	rightsWrite  = unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_IOCTL_DEV |
		unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE | unix.LANDLOCK_ACCESS_FS_REFER |
		unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_SOCK |
		unix.LANDLOCK_ACCESS_FS_MAKE_FIFO | unix.LANDLOCK_ACCESS_FS_MAKE_SYM
	// rightsOfFiles is the rights that a rule may have if its path is not a directory.
	rightsOfFiles = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE |
		unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_IOCTL_DEV | rightConnect
)

// rulesetAttr is the kernel's landlock_ruleset_attr. Releases of package unix differ on the names of its fields.
type rulesetAttr struct{ files, network, scoped uint64 }

// knownRights returns the rights that a version of Landlock can deny.
func knownRights(version int) uint64 {
	rights := uint64(unix.LANDLOCK_ACCESS_FS_REFER - 1)
	for since, right := range map[int]uint64{
		landlockRefer: unix.LANDLOCK_ACCESS_FS_REFER, landlockTruncate: unix.LANDLOCK_ACCESS_FS_TRUNCATE,
		landlockIoctl: unix.LANDLOCK_ACCESS_FS_IOCTL_DEV, landlockConnect: rightConnect,
	} {
		if version >= since {
			rights |= right
		}
	}
	return rights
}

func (e entry) rights() uint64 {
	rights := uint64(rightsRead)
	for granted, more := range map[access]uint64{mayExecute: unix.LANDLOCK_ACCESS_FS_EXECUTE, mayWrite: rightsWrite, mayConnect: rightConnect} {
		if e.access&granted != 0 {
			rights |= more
		}
	}
	if !e.mode.IsDir() {
		rights &= rightsOfFiles
	}
	return rights
}

// ruleset is one of Landlock's. Init adds the rules, and the plugin's process applies them.
type ruleset struct {
	*image
	fd arg
	// handled is the rights that need a rule.
	handled uint64
}

// newRuleset closes TCP as a second line of defence, where the supervisor does all that.
func (c *child) newRuleset(m *image) *ruleset {
	m.doing("apply Landlock")
	version := c.system.landlock
	attr := rulesetAttr{files: knownRights(version)}
	if version >= landlockTCP && c.guardsNetwork() {
		attr.network = unix.LANDLOCK_ACCESS_NET_BIND_TCP | unix.LANDLOCK_ACCESS_NET_CONNECT_TCP
	}
	if version >= landlockScopes {
		attr.scoped = unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET | unix.LANDLOCK_SCOPE_SIGNAL
	}
	fd := m.call(unix.SYS_LANDLOCK_CREATE_RULESET, m.data(bytesOf(attr)), num(int(unsafe.Sizeof(attr))), zero)
	return &ruleset{image: m, fd: fd, handled: attr.files}
}

// addRules grants a view. With namespaces, whatever the plugin can see it may read.
func (c *child) addRules(r *ruleset, v *view) {
	isRoot := c.hasNamespaces()
	if isRoot {
		r.allow("/", fs.ModeDir, rightsRead)
	} else if c.policy.Subprocesses {
		// The supervisor then opens no directory, and programs list /proc/self/fd. This shows only names.
		r.allow("/proc", fs.ModeDir, unix.LANDLOCK_ACCESS_FS_READ_DIR)
	}
	for path, e := range v.entries {
		if e.access != 0 || !isRoot {
			r.allow(path, e.mode, e.rights())
		}
	}
	r.doing("apply Landlock")
	r.leave()
	r.call(unix.SYS_CLOSE, r.fd)
}

func (r *ruleset) allow(path string, mode fs.FileMode, rights uint64) {
	r.reaching(path)
	rule := r.data(bytesOf(unix.LandlockPathBeneathAttr{Allowed_access: rights & r.handled}))
	field := rule.at(unsafe.Offsetof(unix.LandlockPathBeneathAttr{}.Parent_fd))
	fd := r.callInto(field, unix.SYS_FCNTL, r.reach(path, mode), num(unix.F_DUPFD_CLOEXEC), zero)
	r.doing("grant %s", path)
	r.call(unix.SYS_LANDLOCK_ADD_RULE, r.fd, num(unix.LANDLOCK_RULE_PATH_BENEATH), rule, zero)
	r.call(unix.SYS_CLOSE, fd)
}

func (r *ruleset) apply() {
	r.doing("apply Landlock")
	r.call(unix.SYS_LANDLOCK_RESTRICT_SELF, r.fd, zero)
}

// reaching names the purpose of the steps of [image.reach].
func (m *image) reaching(path string) {
	m.doing("open %s, which the host's user must be able to reach without privileges", path)
}
