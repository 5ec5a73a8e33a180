package manifest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

const mask = `{
  "description": "Masks <addresses>",
  "services": ["acme.v1.Processor"],
  "runtime": "python >= 3.11",
  "needs": {
    "read": ["${rules}", "/usr/share/dict"], "write": [], "connect": ["api.example.com:443"],
    "network": false, "subprocesses": false, "env": ["MASK_TOKEN"], "memory": "256MiB"
  },
  "config": {"type": "object", "required": ["rules"], "additionalProperties": false, "properties": {
    "rules": {"type": "string"},
    "pin": {"type": "integer", "maximum": 99.5, "writeOnly": true},
    "auth": {"properties": {"token": {"pattern": "^tk_", "minLength": 20, "writeOnly": true}}}
  }}
}`

func write(t *testing.T, text string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, FileName), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func mustRead(t *testing.T, text string) *Manifest {
	t.Helper()
	m, err := Check(write(t, text))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got error %v, want one with %q", err, words)
	}
}

func needs(t *testing.T, lines ...string) (n Needs) {
	t.Helper()
	for _, line := range lines {
		kind, value, _ := strings.Cut(line, " ")
		if err := n.Add(kind, value); err != nil {
			t.Fatal(err)
		}
	}
	return n
}

func TestManifestAsPeopleSaveIt(t *testing.T) {
	m := mustRead(t, "\ufeff"+strings.ReplaceAll(mask, "\n", "\r\n"))
	want := []string{
		"read ${rules}", "read /usr/share/dict", "connect api.example.com:443", "env MASK_TOKEN", "memory 256MiB",
	}
	if got := m.Needs.Lines(); !slices.Equal(got, want) {
		t.Errorf("got needs %q", got)
	}
	again := mustRead(t, string(m.Format()))
	if string(again.Format()) != string(m.Format()) || !reflect.DeepEqual(again.Needs, m.Needs) {
		t.Errorf("the manifest has changed on its way through\n%s", m.Format())
	}
	if none, err := Read(t.TempDir()); none != nil || err != nil {
		t.Errorf("a package with no manifest gives %v, %v", none, err)
	}
}

func TestMistakesGiveTheirLine(t *testing.T) {
	for _, c := range [][3]string{
		{`"description"`, `"descriptio"`, `:2: goplugin.json has no field "descriptio"`},
		{`"write"`, `"Write"`, `:6: needs has no field "Write"`},
		{`"write": []`, `"read": []`, `:6: needs has "read" twice`},
		{`"256MiB"`, `"256MiB",`, `:8: invalid character`},
		{`"256MiB"`, `"256MB"`, `:7: memory "256MB": want a size`},
		{`"network": false`, `"network": "no"`, `:7: network takes true or false`},
		{`["MASK_TOKEN"]`, `"MASK_TOKEN"`, `:7: env must be a list`},
		{`MASK_TOKEN`, `MASK_*`, `:7: env "MASK_*"`},
		{`MASK_TOKEN`, `GOPLUGIN_ATTACH`, `belong to the runtime`},
		{`/usr/share/dict`, `data`, `:6: read "data": want a path that starts with`},
		{`/usr/share/dict`, `/usr/../root`, `no .. in it`},
		{`/usr/share/dict`, `/usr\nwrite /`, `no control character`},
		{`/usr/share/dict`, `/home/$USER`, `as ${name}`},
		{`${rules}`, `${rule}`, `:6: ${rule} is not among the properties`},
		{mask, `{"needs": {"read": ["${HOME}/.cache"]}}`, `write ~ for ${HOME}`},
		{mask, `{"needs": {"read": ["${a}"]}, "config": {"type": "object"}}`, `:1: ${a} is not among`},
		{`"type": "string"`, `"type": ["array", "null"]`, `:6: ${rules} stands for one text or number`},
		{`"type": "string"`, `"$ref": "#"`, `:6: ${rules} stands for one text or number`},
		{`"type": "string"`, `"default": "rules"`, `:9: a default turns the need "read ${rules}" into read "rules"`},
		{`"type": "string"`, `"default": "/a/*"`, `:6: default "rules=/a/*": want name=value`},
		{`${rules}`, `/keys/${pin}`, `:6: ${pin} is writeOnly`},
		{`api.example.com:443`, `https://api.example.com`, `:6: connect`},
		{`acme.v1.Processor`, `acme/v1`, `:3: "acme/v1" is not a service`},
		{`python >= 3.11`, `python newer`, `:4: "python newer" is not a runtime`},
		{`"type": "string"`, `"type": "text"`, `:9: config is not a valid JSON Schema: properties.rules.type`},
		{`"type": "string"`, `"$ref": "file:///etc/hostname"`, `no reference is fetched`},
		{`"services": ["acme.v1.Processor"]`, `"protocols": [-1]`, `:3: protocols takes`},
		{`{"type": "string"}`, strings.Repeat(`{"not":`, 4000) + "{}" + strings.Repeat("}", 4000), `over 1000 bytes`},
		{`"type": "string"`, `"allOf": [` + strings.Repeat("{},", maxParts) + "{}]", `over 5000 objects`},
		{`99.5`, `1e999999`, `over 3 in its exponent`},
		{`"services": ["acme.v1.Processor"]`, `"protocols": [null]`, `:3: protocols takes`},
		{mask, ``, `:1: unexpected end`},
		{mask, `[]`, `:1: goplugin.json must be an object`},
		{mask, strings.Repeat(" ", maxSize+1), `over the limit`},
	} {
		_, err := Check(write(t, strings.Replace(mask, c[0], c[1], 1)))
		wantError(t, err, c[2])
	}
}

func TestOnlyAnAuthorIsToldOfUnknownFields(t *testing.T) {
	if _, err := Read(write(t, `{"icon": {"size": [1]}, "description": "x"}`)); err != nil {
		t.Error(err)
	}
	_, err := Read(write(t, `{"needs": {"gpu": true}}`))
	wantError(t, err, `no field "gpu"`)
}

func TestValidateNamesPropertiesAndNoValues(t *testing.T) {
	m := mustRead(t, mask)
	if err := m.Validate(json.RawMessage(`{"rules": "/etc/rules"}`)); err != nil {
		t.Error(err)
	}
	for config, want := range map[string]string{
		`{}`:                          "missing property 'rules'",
		`{"rules": 7531}`:             "rules: got number, want string",
		`{"rules": "", "rulez": 1}`:   "'rulez' not allowed",
		`{"rules": "", "pin": 7531}`:  "pin: fails the rule maximum 99.5",
		`{"auth": {"token": "7531"}}`: "auth.token: fails the rule pattern ^tk_",
		"{\n\"pin\": 7531x}":          "not valid JSON, in line 2",
	} {
		err := m.Validate(json.RawMessage(config))
		wantError(t, err, want)
		if err != nil && strings.Contains(strings.ReplaceAll(err.Error(), ",", ""), "7531") {
			t.Errorf("the error quotes a value: %v", err)
		}
	}
}

func TestBeyond(t *testing.T) {
	approved := needs(t, "read /a", "write /b", "connect *.example.com:443", "env A", "memory 1GiB")
	within := needs(t, "read /a/", "read /a/part", "read /b", "write /b/${x}", "connect ${x}.example.com:443", "memory 256MiB")
	if more := within.Beyond(approved); more != nil {
		t.Errorf("got %q, want nothing", more)
	}
	want := []string{
		"read /ab", "write /a", "connect example.com:443", "connect x.example.com:80", "network", "subprocesses",
		"env B", "memory 2GiB",
	}
	if got := needs(t, want...).Beyond(approved); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if got := (Needs{}).Beyond(approved); !slices.Equal(got, []string{"memory without a limit"}) {
		t.Errorf("got %q", got)
	}
}

func TestAPathBelowAGrantKeepsThatGrant(t *testing.T) {
	approved := needs(t, "read /a", "read /a/own", "write /b", "read /gone", "network")
	got := needs(t, "read /a/x", "read /a/y", "read /a/own", "read /b/link", "write /a/new").After(approved).Lines()
	if want := []string{"read /a", "read /a/own", "read /b", "write /a/new"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAPathBehindALinkIsNotNarrowed(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	if err := os.Symlink("/missing", filepath.Join(os.Getenv("HOME"), "link")); err != nil {
		t.Fatal(err)
	}
	for need, want := range map[string]string{
		"read ~/a/b": "read ~/a/b", "read ~/link/b": "read ~", "read ~/link/": "read ~",
	} {
		if got := needs(t, need).Narrowed(needs(t, "write ~")).Lines(); !slices.Equal(got, []string{want}) {
			t.Errorf("%s gives %q, want %s", need, got, want)
		}
	}
}

func TestWarnings(t *testing.T) {
	t.Setenv("HOME", "/data/users/ada")
	for _, c := range [][]string{
		{"whole network", "network"},
		{"whole top-level domain", "connect *.com:443"},
		{"read a whole home directory", "read /home/ada/"},
		{"read a whole home directory", "read /data"},
		{"change a whole home directory", "write ~"},
		{"change the lock file", "write ~/app"},
		{"every file", "read //"},
		{"run any program", "subprocesses", "write ${out}"},
		{"", "subprocesses", "read ~/app", "read ${dir}", "connect *.example.com:443"},
		{"", "write ~/app/data"},
	} {
		got := strings.Join(needs(t, c[1:]...).Warnings("/data/users/ada/app/goplugin.lock"), "\n")
		if !strings.Contains(got, c[0]) || c[0] == "" && got != "" {
			t.Errorf("%q gives %q, want %q", c[1:], got, c[0])
		}
	}
}

func TestExpand(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("HOME", dir)
	if err := os.Symlink("/", filepath.Join(dir, "out")); err != nil {
		t.Fatal(err)
	}
	config := json.RawMessage(`{"path": "/x/${name}", "name": "a", "port": 80, "address": "[::1]:80", "up": "a/../..",
		"link": "out", "all": "*", "wild": "*.example.com:443", "other": "a:1#", "list": ["a"], "empty": "", "here": "."}`)
	for need, want := range map[string]string{
		"read ${path}":                        "read /x/${name}",
		"read ${path}/rules":                  "read /x/${name}/rules",
		"write ~/${name}.log":                 "write " + dir + "/a.log",
		"read ~":                              "read " + dir,
		"read /":                              "read /",
		"read ~/missing":                      "",
		"connect ${name}.example.com:${port}": "connect a.example.com:80",
		"connect ${address}":                  "connect [::1]:80",
	} {
		got, err := needs(t, need).Expand(config)
		if err != nil || strings.Join(got.Lines(), "\n") != want {
			t.Errorf("%s gives %q, %v", need, got.Lines(), err)
		}
	}
	for need, want := range map[string]string{
		"read ~/${up}":                     `"up" leads outside`,
		"read ~/${link}":                   `"link" leads outside`,
		"write ~/${link}/no-such/new":      `"link" leads outside`,
		"read ~/${here}":                   `"here" leads outside`,
		"read ~/.${here}":                  `"here" leads outside`,
		"read ${missing}":                  `no property "missing"`,
		"read ${list}":                     `"list" is not one value`,
		"read ${empty}":                    `"empty" is not one value`,
		"connect ${all}.example.com:443":   "is a pattern",
		"connect ${wild}":                  "is a pattern",
		"connect ${other}.example.com:443": "leads outside",
		"connect ${name}":                  "does not make that an address",
	} {
		_, err := needs(t, need).Expand(config)
		wantError(t, err, want)
	}
	_, err := needs(t, "read ${path}").Expand(nil)
	wantError(t, err, "has no configuration")
}

func TestADefaultFillsANeedOnceItIsApproved(t *testing.T) {
	t.Setenv("HOME", "/home/ada")
	const text = `{"needs": {"write": ["${dir}"], "connect": ["a.example.com:${port}"]}, "config": {
		"allOf": [{"properties": {"dir": {"default": "~/out"}, "unused": {"default": "x"}}}],
		"properties": {"port": {"$ref": "#/$defs/port"}}, "$defs": {"port": {"default": 443}}}}`
	wanted := mustRead(t, text).Needs
	approved := needs(t, "write ${dir}", "connect a.example.com:${port}", "default dir=~/out", "default port=443")
	if !slices.Equal(wanted.Lines(), approved.Lines()) {
		t.Errorf("got the needs %q", wanted.Lines())
	}
	for config, want := range map[string]string{
		``:                       "write /home/ada/out, connect a.example.com:443",
		`{"dir": "/x"}`:          "write /x, connect a.example.com:443",
		`{"port": 80, "a": "b"}`: "write /home/ada/out, connect a.example.com:80",
	} {
		got, err := approved.Fixed().Expand(json.RawMessage(config))
		if err != nil || strings.Join(got.Lines(), ", ") != want {
			t.Errorf("%s gives %q, %v", config, got.Lines(), err)
		}
	}

	changed := mustRead(t, strings.Replace(text, "~/out", "~", 1)).Needs
	if more := changed.Beyond(approved); !slices.Equal(more, []string{"default dir=~"}) || changed.Warnings("") == nil {
		t.Errorf("a new default needs %q, with the warnings %q", more, changed.Warnings(""))
	}
	_, err := needs(t, "write ${dir}").Expand(json.RawMessage("{}"))
	wantError(t, err, `no property "dir"`)
	_, err = needs(t, "write /a/${dir}", "default dir=..").Expand(nil)
	wantError(t, err, "no .. in it")
}

func TestCheckInterpreter(t *testing.T) {
	dir := t.TempDir()
	script := func(name, text string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
		return path
	}
	t.Setenv("PATH", dir)
	plugin := script("plugin", "#!/usr/bin/env -S A=1 python3 -u\n")
	wantError(t, CheckInterpreter(t.Context(), plugin, nil), `"python3", is not installed`)
	script("python3", "#!/bin/sh\necho Python 3.9.2\n")
	wantError(t, CheckInterpreter(t.Context(), plugin, mustRead(t, mask)), "needs python >= 3.11, but")
	starter := script("starter", "#!/bin/sh\nexec python3 main.py\n")
	wantError(t, CheckInterpreter(t.Context(), starter, mustRead(t, mask)), "needs python >= 3.11, but")
	wantError(t, CheckInterpreter(t.Context(), starter, &Manifest{Runtime: "node"}), `"node", is not installed`)
	if err := CheckInterpreter(t.Context(), plugin, &Manifest{Runtime: "python >= 3.9"}); err != nil {
		t.Error(err)
	}
}
