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

// planLandlock adds the steps that limit a process to a view. With namespaces, whatever the process
// can see it may read. Closing TCP is a second line of defence, where the supervisor does all that.
func (c *child) planLandlock(m *image, v *view) {
	m.doing("apply Landlock")
	version, isRoot := c.system.landlock, c.hasNamespaces()
	attr := rulesetAttr{files: knownRights(version)}
	if version >= landlockTCP && c.guardsNetwork() {
		attr.network = unix.LANDLOCK_ACCESS_NET_BIND_TCP | unix.LANDLOCK_ACCESS_NET_CONNECT_TCP
	}
	if version >= landlockScopes {
		attr.scoped = unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET | unix.LANDLOCK_SCOPE_SIGNAL
	}
	ruleset := m.call(unix.SYS_LANDLOCK_CREATE_RULESET, m.data(bytesOf(attr)), num(int(unsafe.Sizeof(attr))), zero)
	allow := func(path string, mode fs.FileMode, rights uint64) {
		m.reaching(path)
		rule := m.data(bytesOf(unix.LandlockPathBeneathAttr{Allowed_access: rights & attr.files}))
		field := rule.at(unsafe.Offsetof(unix.LandlockPathBeneathAttr{}.Parent_fd))
		fd := m.callInto(field, unix.SYS_FCNTL, m.reach(path, mode), num(unix.F_DUPFD_CLOEXEC), zero)
		m.doing("grant %s", path)
		m.call(unix.SYS_LANDLOCK_ADD_RULE, ruleset, num(unix.LANDLOCK_RULE_PATH_BENEATH), rule, zero)
		m.call(unix.SYS_CLOSE, fd)
	}
	if isRoot {
		allow("/", fs.ModeDir, rightsRead)
	} else if c.policy.Subprocesses {
		// The supervisor then opens no directory, and programs list /proc/self/fd. This shows only names.
		allow("/proc", fs.ModeDir, unix.LANDLOCK_ACCESS_FS_READ_DIR)
	}
	for path, e := range v.entries {
		if e.access != 0 || !isRoot {
			allow(path, e.mode, e.rights())
		}
	}
	m.doing("apply Landlock")
	m.leave()
	m.call(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, zero)
}

// reaching names the purpose of the steps of [image.reach].
func (m *image) reaching(path string) {
	m.doing("open %s, which the host's user must be able to reach without privileges", path)
}
