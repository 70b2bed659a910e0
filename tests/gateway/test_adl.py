import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.needs import needs_programs

from kuntur.gateway.description import Description, Input, Output, RefusalError, Remote, Resources, Runtime
from kuntur.gateway.languages import parse_descriptions

NAMESPACES = (
    'xmlns="http://www.eu-emi.eu/es/2010/12/adl" xmlns:ng="http://www.nordugrid.org/es/2011/12/nordugrid-adl"'
)


def adl(application="", rest="", program="", namespaces=NAMESPACES):
    return (
        f"<ActivityDescription {namespaces}><Application><Executable><Path>run</Path>{program}</Executable>"
        f"{application}</Application>{rest}</ActivityDescription>"
    )


def result(text, **options):
    (parsed,) = parse_descriptions(text, **options)
    return parsed.result


def test_a_job_as_htcondor_writes_it():
    text = '<?xml version="1.0"?>' + adl(
        "<Output>_condor_stdout</Output><Environment><Name>A</Name><Value> b&amp;c</Value></Environment>",
        """<Resources><countpernode>3</countpernode>
        <SlotRequirement><NumberOfSlots>4</NumberOfSlots><SlotsPerHost>4</SlotsPerHost></SlotRequirement>
        <IndividualPhysicalMemory>1048577</IndividualPhysicalMemory><QueueName>grid</QueueName>
        <RuntimeEnvironment><Name>APPS/X-1.2</Name><Option>o</Option></RuntimeEnvironment></Resources>
        <DataStaging><ng:DelegationID>d1</ng:DelegationID>
        <InputFile><Name>run</Name><IsExecutable>true</IsExecutable></InputFile></DataStaging>""",
        "<Argument> a </Argument><Argument/><Argument>b<!-- c --><![CDATA[<d>]]></Argument>",
    )
    assert result(text) == Description(
        "run",
        (" a ", "", "b<d>"),
        {"A": " b&c"},
        stdout="_condor_stdout",
        resources=Resources("grid", cpus=4, memory=8),
        inputs=(Input("run", executable=True),),
        outputs=(Output("_condor_stdout"),),
        runtimes=(Runtime("APPS/X-1.2", ("o",)),),
        delegation="d1",
    )


def test_what_only_adl_can_say():
    found = result(
        adl(
            program="<FailIfExitCodeNotEqualTo>3</FailIfExitCodeNotEqualTo>",
            rest="""<Resources><Coprocessor>CUDA</Coprocessor>
            <RuntimeEnvironment optional="true"><Name>X</Name><Version>1</Version></RuntimeEnvironment></Resources>
            <DataStaging><ClientDataPush>true</ClientDataPush><OutputFile><Name>core</Name><Target>
            <URI>https://se.example.org/core</URI><CreationFlag>overwrite</CreationFlag>
            <UseIfFailure>true</UseIfFailure><UseIfSuccess>false</UseIfSuccess></Target></OutputFile></DataStaging>""",
        )
    )
    assert (found.success_code, found.resources.gpus) == (3, 1)
    assert found.runtimes == (Runtime("X-1", optional=True),)
    assert found.outputs == (
        Output("core", (Remote("https://se.example.org/core", {"overwrite": "yes"}),), False, True),
    )


@pytest.mark.parametrize(
    "head", ["\ufeff", "\r\n <?xml version='1.0' encoding='ISO-8859-1'?>\r\n", "<!-- <!DOCTYPE x> -->"]
)
def test_what_may_come_first(head):
    assert result(head + adl(program="<Argument>é</Argument>")).arguments == ("é",)


def test_one_bad_job_does_not_stop_the_others():
    jobs = [adl(more, namespaces="") for more in ("<ng:Rerun>2</ng:Rerun>", "<Output>../x</Output>", "")]
    parsed = parse_descriptions(
        f"<ActivityDescriptions {NAMESPACES}>{'text'.join(jobs)}</ActivityDescriptions>"
    )
    assert [type(each.result) for each in parsed] == [Description, RefusalError, Description]
    assert result(parsed[0].source) == parsed[0].result == Description("run", reruns=2)


def test_a_program_that_would_not_run_is_refused():
    assert "PreExecutable" in str(result(adl("<PreExecutable><Path>x</Path></PreExecutable>")))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<?xml version="1.0"?><!-- --><!DOCTYPE a [<!ENTITY e "x">]>' + adl("&e;"), "DOCTYPE"),
        (adl("&e;"), "line 1: Entity 'e'"),
        ("\n\n" + adl("\n<Output>"), "line 4: .*mismatch"),
        (adl("<Output>&#0;</Output>"), "line 1"),
        (adl("<a>" * 1000 + "</a>" * 1000), "depth"),
        (adl("<a/>" * 500_000), "more than 500,000"),
        (adl(namespaces=f'xmlns="{"x" * 256}"'), "namespace has up to"),
        ("<html/>", "no ActivityDescription"),
        (f"<ActivityDescriptions>{adl() * 1001}</ActivityDescriptions>", "limit is 1,000"),
    ],
    ids=lambda text: text[:20],
)
def test_unreadable_text(text, cause):
    with pytest.raises(RefusalError, match=cause):
        parse_descriptions(text)


INFO = """<InfoRoot><Domains><AdminDomain><Services><ComputingService><ComputingEndpoint><URL>{}</URL>
<InterfaceName>org.nordugrid.arcrest</InterfaceName><Capability>executionmanagement.jobcreation</Capability>
<HealthState>ok</HealthState></ComputingEndpoint><ComputingShare><Name>grid</Name><MaxSlotsPerJob>64</MaxSlotsPerJob>
<MaxMainMemory>64000</MaxMainMemory><MaxDiskSpace>100</MaxDiskSpace></ComputingShare><ComputingManager>
<WorkingAreaLifeTime>9999999</WorkingAreaLifeTime><WorkingAreaFree>100</WorkingAreaFree>
<ApplicationEnvironments><ApplicationEnvironment><AppName>APPS/X</AppName><AppVersion>1.2</AppVersion>
</ApplicationEnvironment></ApplicationEnvironments></ComputingManager>
</ComputingService></Services></AdminDomain></Domains></InfoRoot>"""


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    """What the real arcsub makes of an xRSL. It needs only a site's description of itself."""
    needs_programs("arcsub", "openssl")
    folder = tmp_path_factory.mktemp("arcsub")
    for name in ("run.sh", "in.txt"):
        (folder / name).write_text("text\n")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=pilot"
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    places = {
        "HOME": "",
        "X509_CERT_DIR": "",
        "X509_USER_CERT": "cert",
        "X509_USER_KEY": "key",
        "X509_USER_PROXY": "proxy",
    }
    (folder / "proxy").write_text((folder / "cert").read_text() + (folder / "key").read_text())
    (folder / "proxy").chmod(0o600)

    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            body = INFO.format(url).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def run(xrsl):
        done = subprocess.run(
            ["arcsub", "-C", url, "-T", "arcrest", "--dumpdescription", "-e", xrsl],
            cwd=folder,
            env={"PATH": os.environ["PATH"]} | {name: str(folder / place) for name, place in places.items()},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.partition("\n")[2]

    with HTTPServer(("127.0.0.1", 0), Site) as server:
        url = f"http://127.0.0.1:{server.server_port}/arex"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield run
        server.shutdown()


@pytest.mark.parametrize(
    "xrsl",
    [
        """(* c *) &(rsl_substitution=("B" "b/c"))(executable="run.sh")(stdin=in.txt)(stdout=out)(join=yes)(gmlog=log)
        (arguments="a <b>" 'it''s' x#y ^*q"z* $(B)/d)(environment=(A "b c"))(job_Name="my job")""",
        """&(executable=/bin/true)(count=8)(countpernode=4)(memory=2000)(disk=10)(walltime="1 h 30")(cputime=90)
        (lifetime="2 days")(exclusiveexecution=yes)(priority=70)(rerun=2)(runtimeenvironment="APPS/X-1.2" "o1")""",
        """&(executable=/bin/true)(executables=f)(inputfiles=("d" "https://se.example.org/x" "cache=no")("f" "in.txt")
        ("e" "https://se.example.org;threads=2/p:checksumtype=adler32:checksumvalue=0a0b0c0d"))
        (outputfiles=("/" "")("dir/" "")("@l" "")("o" "root://se.example.org;preserve=yes//a/o" "overwrite=yes"))""",
    ],
    ids=["program", "resources", "files"],
)
def test_an_xrsl_and_what_arcsub_makes_of_it_are_the_same_job(dump, xrsl):
    ours, converted = result(xrsl + "(queue=grid)", user_side=True), dump(xrsl)
    assert isinstance(ours, Description) and converted.lstrip().startswith("<")
    assert vars(result(converted)) == vars(ours)
