package text

import "testing"

// Generated names are part of users' code, so these may not change.
func TestCases(t *testing.T) {
	for identifier, want := range map[string][3]string{
		"Get":            {"Get", "get", "get"},
		"getItem":        {"GetItem", "getItem", "get_item"},
		"mail_room":      {"MailRoom", "mailRoom", "mail_room"},
		"HTTP_probe":     {"HTTPProbe", "httpProbe", "http_probe"},
		"HTTPServer":     {"HTTPServer", "httpServer", "http_server"},
		"MarshalJSON":    {"MarshalJSON", "marshalJSON", "marshal_json"},
		"ListIDs":        {"ListIDs", "listIDs", "list_ids"},
		"ListIDsByName":  {"ListIDsByName", "listIDsByName", "list_ids_by_name"},
		"APIUsage":       {"APIUsage", "apiUsage", "api_usage"},
		"CPUIsolation":   {"CPUIsolation", "cpuIsolation", "cpu_isolation"},
		"SorterV2alpha3": {"SorterV2alpha3", "sorterV2alpha3", "sorter_v2alpha3"},
		"EC2Instance":    {"EC2Instance", "ec2Instance", "ec2_instance"},
		"KV":             {"KV", "kv", "kv"},
		"__init__":       {"Init", "init", "init"},
		"_1st":           {"X1st", "x1st", "x1st"},
		"_":              {"X", "x", "x"},
	} {
		if got := [3]string{PascalCase(identifier), CamelCase(identifier), SnakeCase(identifier)}; got != want {
			t.Errorf("%s in Pascal, camel and snake case is %q, want %q", identifier, got, want)
		}
	}
}

func TestFormat(t *testing.T) {
	list := List{Open: "call(", Items: []string{"one", "two"}, Close: ")"}
	for style, want := range map[Style]string{
		{Width: 15, Indent: " "}:              " call(one, two)",
		{Width: 14, Indent: " "}:              " call(\n  one,\n  two,\n )",
		{Width: 10, Indent: " ", Packs: true}: " call(\n  one, two\n )",
		{Width: 9, Indent: " ", Packs: true}:  " call(\n  one,\n  two,\n )",
	} {
		if got := style.Format(1, list); got != want {
			t.Errorf("%+v gives %q, want %q", style, got, want)
		}
	}
}
