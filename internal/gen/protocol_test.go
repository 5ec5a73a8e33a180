package gen

import (
	"testing"

	"github.com/goplugin/goplugin/internal/gen/model"
)

// These values are a wire format. If this test fails, hosts built after the
// change cannot launch plugins built before it.
func TestHandshakeDefaults(t *testing.T) {
	byDefault := func(family string, version int32) model.Protocol {
		return model.Protocol{Family: family, Version: version, CookieKey: "GOPLUGIN_COOKIE", CookieValue: family, MutualTLS: true}
	}
	terraform := func(version int32) model.Protocol {
		return model.Protocol{
			Family: "terraform", Version: version, Preset: "terraform", MutualTLS: true,
			CookieKey: "TF_PLUGIN_MAGIC_COOKIE", CookieValue: "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
		}
	}
	for _, c := range []struct {
		pkg, parameter, options string
		want                    model.Protocol
	}{
		{pkg: "acme.store.v2", want: byDefault("acme.store", 2)},
		{pkg: "acme.store.v0", want: byDefault("acme.store", 0)},
		{pkg: "acme.store.v12", want: byDefault("acme.store", 12)},
		{pkg: "acme.store.v2beta1", want: byDefault("acme.store", 2)},
		{pkg: "acme.store.v3alpha", want: byDefault("acme.store", 3)},
		{pkg: "acme.store.v4p1beta2", want: byDefault("acme.store", 4)},
		{pkg: "acme.store.v5test", want: byDefault("acme.store", 5)},
		{pkg: "acme.store", want: byDefault("acme.store", 1)},
		{pkg: "acme.v2.store", want: byDefault("acme.v2.store", 1)},
		{pkg: "acme.v2ray", want: byDefault("acme.v2ray", 1)},
		{pkg: "v2", want: byDefault("key_store", 2)},
		{pkg: "", want: byDefault("key_store", 1)},
		{pkg: "acme.v99999999999", parameter: "protocol_version=0", want: byDefault("acme", 0)},
		{pkg: "tfplugin5", parameter: "preset=terraform", want: terraform(5)},
		{pkg: "tfplugin6", parameter: "preset=terraform", want: terraform(6)},
		{pkg: "other", parameter: "preset=terraform,protocol_version=6", want: terraform(6)},
		{pkg: "pulumirpc.v2", parameter: "preset=pulumi", want: model.Protocol{Family: "pulumi", Version: 1, Preset: "pulumi"}},
		{
			pkg: "acme.v2", parameter: "cookie_key=K,cookie_value=a=b,protocol_version=3",
			want: model.Protocol{Family: "acme", Version: 3, CookieKey: "K", CookieValue: "a=b", MutualTLS: true},
		},
		{
			pkg: "acme.v2", parameter: "cookie_key=PARAMETER,cookie_value=parameter,protocol_version=3",
			options: `options { [goplugin.v1.file] { cookie_value: "file" protocol_version: 4 } }`,
			want:    model.Protocol{Family: "acme", Version: 4, CookieKey: "PARAMETER", CookieValue: "file", MutualTLS: true},
		},
	} {
		t.Run(c.pkg+" "+c.parameter, func(t *testing.T) {
			file := protoFile(t, "a.proto", c.pkg, "", serviceText("key_store")+c.options)
			if got := mustModel(t, newRequest(c.parameter, file)).Protocol; got != c.want {
				t.Errorf("got %+v\nwant %+v", got, c.want)
			}
		})
	}
}
