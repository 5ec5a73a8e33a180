package publish

import (
	"bufio"
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/csv"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/goplugin/goplugin/internal/plaintext"
)

const (
	// window is how much of a file is held in memory at once.
	window = 1 << 20
	// overlap is how much two windows share. It is more than any pattern needs for a match.
	overlap = 16 << 10
)

var (
	// versionControl has the names under which such systems keep a project's history.
	versionControl = strings.Fields(".git .hg .svn .bzr .jj .sl .pijul _darcs CVS .fslckout _FOSSIL_")
	// credentialDir matches a path in or at a directory where a tool keeps its user's keys and tokens.
	credentialDir = regexp.MustCompile(`(^|/)\.(ssh|gnupg|aws|azure|gcloud|kube|docker|terraform\.d|direnv|secrets|` +
		`config/(gh|hub|glab-cli|gcloud|doctl|rclone|containers|helm|sops|op))(/|$)`)

	// toolCredentials matches the files in which tools keep tokens, and the backups of those files.
	toolCredentials = regexp.MustCompile(`(?i)^[.#]*(` +
		`\.(env|envrc|flaskenv|dev\.vars|npmrc|yarnrc|pypirc|netrc|git-credentials|pgpass|my\.cnf|htpasswd|dockercfg|` +
		`s3cfg|boto|terraformrc|vault-token|secrets?|[a-z_]+_history)|_netrc)([.~_#-].*)?$|` +
		`\.(p12|pfx|jks|keystore|ppk|kdbx|tfstate|tfstate\.backup|tfvars)$`)
	// ownCredentials matches names that mean a secret in a project, and often mere data in a
	// library.
	ownCredentials = regexp.MustCompile(`(?i)^((credentials|secrets?|token|client_secret.*|kubeconfig)` +
		`(\.(json|ya?ml|toml|ini|txt|csv|tfrc\.json))?|.+\.(env|key|secret|token)|auth\.json|pip\.(conf|ini))` +
		`(~|\.bak|\.old|\.orig)?$`)
	sample = regexp.MustCompile(`(?i)[._-](example|sample|template|dist)(\.|$)`)
	code   = regexp.MustCompile(`(?i)\.([cm]?[jt]sx?|py|rb|php|pl|lua|sh)$`)

	// Each of these patterns starts with a literal, which makes the search fast. A key needs a
	// body, since a library that handles keys has their headers.
	privateKeys = []*regexp.Regexp{
		regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----([\s"',+]|\\[rn]|[\w-]+: [^\n\\]*)*[\w+/]{40}`),
		regexp.MustCompile(`AGE-SECRET-KEY-1[0-9A-Z]{58}`),
		regexp.MustCompile(`PuTTY-User-Key-File-\d: \S+\s+Encryption: `),
	}
	tokens = []*regexp.Regexp{
		regexp.MustCompile(`gh[oprsu]_[0-9A-Za-z]{36}\b`),
		regexp.MustCompile(`github_pat_\w{82}\b`),
		regexp.MustCompile(`glpat-[\w-]{20}`),
		regexp.MustCompile(`npm_[0-9A-Za-z]{36}\b`),
		regexp.MustCompile(`pypi-AgE[\w-]{50}`),
		regexp.MustCompile(`xox[abp]-\d{10,}-[\w-]{20}`),
		regexp.MustCompile(`sk_live_[0-9A-Za-z]{24}`),
	}
)

// A sieve decides which files of one directory stay out of a release. It does not read .gitignore,
// which also lists the dependencies and the build output that a plugin needs.
type sieve struct {
	request *Request
	root    string
	// pythonFiles are the files that pip has installed, by their paths under root.
	pythonFiles map[string]bool
}

// keepsDir reports whether a directory is to be read. Its name has slashes, and is relative to the
// root.
func (s *sieve) keepsDir(name string) bool {
	base := path.Base(name)
	switch {
	case s.request.includes(name) || s.leadsToIncluded(name):
	case slices.Contains(versionControl, base):
		return false
	case credentialDir.MatchString(name):
		s.leaveOut(name, "it is where a tool keeps credentials")
		return false
	}
	s.notePythonFiles(name)
	return true
}

// keepsFile reports whether a file or a link is published. It fails for a secret that cannot be
// left out.
func (s *sieve) keepsFile(m member) (bool, error) {
	included, base := s.request.includes(m.name), path.Base(m.name)
	// A directory that is read only for the sake of one included file keeps its other files to
	// itself.
	isHistory := func(part string) bool { return slices.Contains(versionControl, part) }
	isPrivate := credentialDir.MatchString(m.name) || slices.ContainsFunc(strings.Split(m.name, "/"), isHistory)
	if !included && isPrivate {
		if !slices.Contains(versionControl, base) {
			s.leaveOut(m.name, "it is where a tool keeps its private files")
		}
		return false, nil
	}
	content, err := readStart(m)
	if err != nil {
		return false, err
	}
	if s.request.Signer.isKeyFile(m.path) || included && s.request.Signer.isIn(content) {
		return false, invalid("the signing key would be published as %s; move it out of %s", m.name, s.root)
	}
	if included {
		return true, nil
	}
	isDependency := strings.Contains("/"+m.name, "/node_modules/") || s.pythonFiles[m.name]
	namedAsSecret := toolCredentials.MatchString(base) ||
		!isDependency && ownCredentials.MatchString(base) && formatOf(m.path) == data
	if namedAsSecret && !sample.MatchString(base) {
		s.leaveOut(m.name, "it is named like a file of credentials")
		return false, nil
	}
	secret, err := secretIn(m, content, isDependency)
	switch {
	case err != nil:
		return false, err
	case secret == "":
		return true, nil
	case code.MatchString(base) || formatOf(m.path) != data:
		// Without that file the plugin would not run, and a release cannot be corrected.
		return false, invalid("%s holds %s; take that out or, if it is meant to be public, pass --include %s",
			m.path, secret, plaintext.ShellWord(m.name))
	}
	s.leaveOut(m.name, "it holds "+secret)
	return false, nil
}

func (s *sieve) leaveOut(name, reason string) {
	s.request.Logger.Warn("left out of the release; if it is meant to be public, name it with --include",
		"path", name, "reason", reason)
}

func (s *sieve) leadsToIncluded(dir string) bool {
	return slices.ContainsFunc(s.request.Include, func(included string) bool {
		return strings.HasPrefix(included, dir+"/")
	})
}

// notePythonFiles reads pip's records in a directory, which is all that tells a library there from
// the project's own files. A record that cannot be read only makes the search stricter.
func (s *sieve) notePythonFiles(dir string) {
	entries, _ := os.ReadDir(filepath.Join(s.root, dir))
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".dist-info") {
			continue
		}
		record, _ := os.ReadFile(filepath.Join(s.root, dir, entry.Name(), "RECORD"))
		rows, _ := csv.NewReader(bytes.NewReader(plaintext.Decode(record))).ReadAll()
		for _, row := range rows {
			s.pythonFiles[path.Join(dir, row[0])] = true
		}
	}
}

// readStart returns the first window of a file, or what a small file in base64 stands for. A link has
// no content.
func readStart(m member) ([]byte, error) {
	if m.mode == link {
		return nil, nil
	}
	file, err := os.Open(m.path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // The file is only read.
	start, err := io.ReadAll(io.LimitReader(file, window))
	if err != nil || len(start) == window {
		return start, err
	}
	// A key is often kept in base64, which is how a CI system takes it.
	if decoded, err := base64.StdEncoding.DecodeString(string(plaintext.Decode(start))); err == nil {
		return decoded, nil
	}
	return start, nil
}

// secretIn describes the secret in a file, or returns "". The source and the manual of a dependency
// are public, examples and all, so such a file counts only if it is a key and nothing else.
func secretIn(m member, start []byte, isDependency bool) (string, error) {
	if isBinaryKey(start) {
		return "a private key", nil
	}
	text := plaintext.Decode(start)
	// Libraries of cryptography compile keys into their machine code, to test themselves.
	isBinary := bytes.IndexByte(text, 0) >= 0
	if isBinary || isDependency && !bytes.HasPrefix(bytes.TrimSpace(text), []byte("-----BEGIN ")) {
		return "", nil
	}
	if len(start) < window {
		return secretInText(text), nil
	}
	return secretInLargeFile(m.path)
}

func secretInLargeFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close() //nolint:errcheck // The file is only read.
	reader := bufio.NewReaderSize(plaintext.NewReader(file), window)
	for {
		text, err := reader.Peek(window)
		if secret := secretInText(text); secret != "" || errors.Is(err, io.EOF) {
			return secret, nil
		}
		if err != nil {
			return "", err
		}
		_, _ = reader.Discard(window - overlap) // Those bytes are in the buffer.
	}
}

func secretInText(text []byte) string {
	matches := func(pattern *regexp.Regexp) bool { return pattern.Match(text) }
	switch {
	case slices.ContainsFunc(privateKeys, matches):
		return "a private key"
	case slices.ContainsFunc(tokens, matches):
		return "an access token"
	}
	return ""
}

// isBinaryKey reports whether content is a private key of OpenPGP, or one in DER.
func isBinaryKey(content []byte) bool {
	// These bytes start the packet of a secret key, in the old format and in the new.
	if len(content) > 0 && bytes.IndexByte([]byte{0x94, 0x95, 0x96, 0xc5}, content[0]) >= 0 {
		_, err := packet.Read(bytes.NewReader(content))
		return err == nil
	}
	_, notPKCS8 := x509.ParsePKCS8PrivateKey(content)
	_, notPKCS1 := x509.ParsePKCS1PrivateKey(content)
	_, notSEC1 := x509.ParseECPrivateKey(content)
	return notPKCS8 == nil || notPKCS1 == nil || notSEC1 == nil
}
